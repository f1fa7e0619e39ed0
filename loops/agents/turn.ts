import { deferred, handled, ignore } from '../../async/waiting.js'
import type { ToolResult as StoredResult, ToolCall } from '../../events/index.js'
import { loadState, readEvents, type SessionEvent, type StartContext, type Turn } from '../../index.js'
import { readApproval } from '../approval.js'
import type { Agent, Entry } from './agent.js'
import { Conversation, CUT_OFF, type Part } from './conversation.js'

export type ToolResult = StoredResult<Entry>

type Approval = { readonly approved: boolean; readonly reason: string }

/** What a turn emits: a part of the conversation, and a message that says why some of it may be missing. */
const CONVERSATION = 'conversation'
const GAP = 'gap'
const APPROVAL = 'approval'

const MAX_NAME = 200
const MAIN_ARGUMENTS = ['command', 'file_path', 'filePath', 'notebook_path', 'pattern', 'url', 'description']

/** The tool, and what it works on. */
function nameOf({ toolName: tool, input }: ToolCall, root: string): string {
  const main = MAIN_ARGUMENTS.map((name) => Object(input)[name]).find((value) => typeof value === 'string') ?? ''
  const patched = Array.from(main.matchAll(/^\*\*\* \w+ File: (.*)/gm), ([, path]: string[]) => path).join(' ')
  const subject = (tool === 'apply_patch' ? patched : main).replaceAll(`${root}/`, '')
  return `${tool} ${subject}`.replace(/\s+/g, ' ').trim().slice(0, MAX_NAME)
}

const textFor = (result: unknown) => (typeof result === 'string' ? result : (JSON.stringify(result) ?? ''))

function approvalIn(answer: unknown): Approval {
  const { approved, reason = '' } = readApproval(answer)
  return { approved, reason: `The user refused this call. ${reason}`.trim() }
}

/** The events of the turn that earlier owners left open, if any. */
export async function readOpenTurn({ store, id }: StartContext): Promise<SessionEvent[]> {
  return store.retry(async () => {
    const { turn } = await loadState(store, id)
    const events: SessionEvent[] = []
    for await (const event of turn ? readEvents(store, id, { after: turn.seq - 1 }) : [])
      if ('turnId' in event && event.turnId === turn?.turnId) events.push(event)
    return events
  })
}

/** One prompt of an agent, as a turn: its calls are steps, and its conversation ends up in the session's memory. */
export class AgentTurn {
  readonly conversation: Conversation
  /** Whether an earlier owner began it. Set by `replay`. */
  isResumed = false
  /** Calls that were approved while no agent was there to make them, as JSON of the tool and its input. */
  readonly #approved = new Set<string>()

  constructor(
    private readonly agent: Agent,
    private readonly turn: Turn<unknown, Entry>,
  ) {
    this.conversation = new Conversation(agent, turn.memory)
  }

  get signal(): AbortSignal {
    return this.turn.signal
  }

  add(part: Part): void {
    if (part.entries.length === 0) return
    this.conversation.add(part)
    this.turn.emit(CONVERSATION, part)
  }

  noteGap(message: string): void {
    this.turn.emit(GAP, message)
  }

  /** Resolves once the call's start is durable. `ending` gives its result, or rejects if it is cut off. */
  async begin(call: ToolCall, ending: Promise<ToolResult>): Promise<{ recorded: Promise<void> }> {
    const name = nameOf(call, this.turn.root)
    const started = deferred()
    const files = this.agent.harmlessTools.includes(call.toolName) ? false : undefined
    const run = () => {
      started.resolve()
      return ending
    }
    const step = this.turn.step(name, run, { input: call, files, once: true, overlaps: true })
    await Promise.race([started.promise, step])
    const recorded = step.catch(ignore).then((value) => this.#ended(call.toolCallId, name, value ?? undefined))
    return { recorded }
  }

  async ask(call: ToolCall): Promise<Approval> {
    if (this.#approved.delete(JSON.stringify([call.toolName, call.input]))) return approvalIn(true)
    return approvalIn(await this.turn.ask(APPROVAL, call))
  }

  /**
   * Goes through what earlier owners recorded, since the agent and not this code chose those calls. A call that was
   * cut off fails, and the model is told so. With `waits`, an approval that is still open is waited for.
   */
  async replay(earlier: readonly SessionEvent[], waits: boolean): Promise<void> {
    const { turn } = this
    const events = earlier.filter((event) => 'turnId' in event && event.turnId === turn.id)
    this.isResumed = events.length > 0
    const begun = new Map<number, { name: string; call?: ToolCall; isAsk?: boolean }>()
    for (const event of events) {
      if (event.type === 'ask.opened')
        begun.set(event.stepId, { name: event.name, call: event.data as ToolCall, isAsk: true })
      if (event.type === 'step.started') begun.set(event.stepId, { name: event.name, call: event.input as ToolCall })
      if (event.type === 'step.failed' && !begun.has(event.stepId)) begun.set(event.stepId, { name: event.name })
    }

    const open = new Map<number, Promise<unknown>>()
    const signal = waits ? undefined : AbortSignal.abort()
    let called = 0
    function callUpTo(last: number) {
      while (called < last) {
        // A fork leaves out the steps that had no outcome, and this one takes the place of each.
        const { name, isAsk } = begun.get(++called) ?? { name: 'unfinished call' }
        const outcome = isAsk
          ? turn.ask(name, undefined, { signal })
          : turn.step(name, ignore, { files: false, once: true })
        open.set(called, handled(outcome))
      }
    }
    const end = async (stepId: number, text?: string) => {
      const value = await open.get(stepId)?.catch(ignore)
      const { name, call, isAsk } = begun.get(stepId) ?? {}
      open.delete(stepId)
      if (call && name && !isAsk) this.#ended(call.toolCallId, name, value as ToolResult | undefined, text)
    }

    for (const event of events) {
      if (event.type === 'turn.emitted' && event.stepId === undefined) {
        turn.emit(event.name)
        if (event.name === CONVERSATION) this.conversation.add(event.data as Part)
      }
      if (event.type === 'workspace.checkpointed' || !('stepId' in event) || event.stepId === undefined) continue
      callUpTo(event.stepId)
      if (/^(step\.(completed|failed)|ask\.(answered|closed))$/.test(event.type)) await end(event.stepId)
    }

    // A call that still waited for its approval has certainly not run.
    const unrun = new Map<string, string>()
    for (const [stepId, outcome] of open) {
      const { call, isAsk } = begun.get(stepId) ?? {}
      if (!isAsk || !call) continue
      const answer = await outcome.then(approvalIn, () => ({ approved: false, reason: 'Nobody approved this call.' }))
      if (answer.approved) this.#approved.add(JSON.stringify([call.toolName, call.input]))
      const next = answer.approved ? 'It has been approved since, so make the same call again.' : answer.reason
      unrun.set(call.toolCallId, `This call did not run. ${next}`)
    }
    for (const stepId of open.keys()) await end(stepId, unrun.get(begun.get(stepId)?.call?.toolCallId ?? ''))
    for (const [id, text] of unrun) this.conversation.explain(id, text)
    this.add(this.conversation.repair())
  }

  /** The turn's last act, however it ends. */
  remember(): void {
    const { turn, conversation } = this
    // An interrupt has stopped the agent.
    if (turn.signal.aborted) this.add(conversation.repair())
    if (conversation.kept.length < turn.memory.length) turn.forget()
    for (const entry of conversation.added) turn.remember(entry)
  }

  #ended(id: string, name: string, value: ToolResult | undefined, otherwise = CUT_OFF) {
    if (value?.conversation) this.conversation.add(value.conversation)
    this.conversation.ended({ id, name, text: value ? textFor(value.result) : otherwise })
  }
}
