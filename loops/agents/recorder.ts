import { setTimeout as sleep } from 'node:timers/promises'
import { type Countdown, countdownOf, type Deferred, deferred, ignore, Lock } from '../../async/waiting.js'
import type { ToolCall } from '../../events/index.js'
import { StepError } from '../../index.js'
import { type Agent, type Entry, type Meaning, mapStrings, stringsIn } from './agent.js'
import type { Part } from './conversation.js'
import { decidePermission, parseJson, refuseCall } from './hooks.js'
import { Transcript } from './transcript.js'
import type { AgentTurn, ToolResult } from './turn.js'

// Turns one agent process's hooks and transcript into turns and steps.
//
// One rule keeps files and conversation in agreement: an entry that holds a call's result is journaled only with, or
// after, a checkpoint that began once that entry had been read.

/** A call that fails may have no hook after it, so the transcript is looked at this often while a turn is open. */
const POLL_MS = 20
/** How long the transcript gets to catch up with a hook. A step waits for it, so that a fork has what the model saw. */
const PATIENCE_MS = 2000
/** The end of an answer, by which it is found in the transcript. */
const ANSWER_END = 40

export interface RecorderOptions {
  readonly agent: Agent
  readonly root: string
  readonly hide: (text: string) => string
  /** An earlier path of the files that a text names, and that does not lead to them. */
  findUncovered(text: string): string | undefined
  /** Begins a turn, and resolves to it and to a way to end it. */
  openTurn(prompt: string): Promise<OpenTurn>
  /** Whether Belay, and not a person at the agent, decides on permissions. */
  readonly asks: boolean
}

export interface OpenTurn {
  readonly turn: AgentTurn
  /** Without an outcome, the agent did not say that it had finished. */
  end(this: void, outcome: Outcome | undefined): Promise<unknown>
}

export type Outcome = { readonly answer?: string | undefined; readonly error?: string | undefined }

interface RunningCall extends ToolCall {
  /** The call in the transcript whose result ends it. */
  readonly endsWith: string
  readonly touchesFiles: boolean
  readonly ending: Deferred<ToolResult>
  readonly recorded: Promise<void>
  overlapped?: true
  /** What its after-hook said, and the time that is left to find its result in the transcript. */
  reported?: { readonly result: Result; readonly left: Countdown }
}

type Result = Pick<ToolResult, 'result' | 'failed'>

export class Recorder {
  readonly transcript = new Transcript()
  /** Messages that say what could not be recorded. */
  readonly gaps = new Set<string>()
  readonly #options: RecorderOptions
  /** Hooks come side by side, and are recorded one at a time. */
  readonly #lock = new Lock()
  readonly #calls = new Map<string, RunningCall>()
  /** Read from the transcript, and not journaled yet. */
  #unwritten: { entries: (Meaning & { entry: Entry })[]; isNew?: true } = { entries: [] }
  #open: (OpenTurn & { poll: NodeJS.Timeout }) | undefined
  #hasHeardHooks = false
  #isOver = false

  constructor(options: RecorderOptions) {
    this.#options = options
  }

  /** Resolves to the hook's reply, once the agent may go on. */
  async handle(payload: Entry = {}): Promise<object | undefined> {
    const { hook_event_name: event, transcript_path: path, agent_id: subagent } = payload
    this.#hasHeardHooks = true
    // A subagent's calls are steps too, but only its answer is part of the conversation.
    if (subagent && event !== 'PreToolUse' && !/^(PostToolUse|Permission)/.test(event)) return undefined
    const inOrder = <T>(work: () => Promise<T>) =>
      this.#lock.hold(() => {
        if (this.#isOver) throw new StepError('cancelled', 'The agent is no longer recorded.')
        if (typeof path === 'string' && !subagent) this.transcript.follow(path)
        return work()
      })
    switch (event) {
      case 'UserPromptSubmit':
        return inOrder(() => this.#prompt(payload)).then(() => undefined)
      case 'PreToolUse':
        return inOrder(() => this.#call(payload))
      case 'PermissionRequest':
        return this.#options.asks ? this.#permit(payload) : undefined
      // The agent writes a result or an answer down only after these hooks, so they are let go at once.
      case 'PostToolUse':
      case 'PostToolUseFailure':
        return void inOrder(() => this.#result(payload)).catch(ignore)
      case 'Stop':
      case 'StopFailure':
        return void inOrder(() => this.#stop(payload)).catch(ignore)
      case 'SessionStart':
        return undefined
      default:
        // It may be about to change files, so it is recorded like a call.
        return inOrder(() => this.#call({ tool_input: payload }))
    }
  }

  /** Call it once the agent and all that it started have gone. */
  close(): Promise<void> {
    return this.#lock.hold(async () => {
      this.#isOver = true
      const { name } = this.#options.agent
      if (!this.#hasHeardHooks)
        this.gaps.add(
          `${name} called none of Belay's hooks, so only its files were recorded. If it had a prompt, check that its hooks are on.`,
        )
      await this.#catchUp()
      for (const call of this.#calls.values()) if (call.reported) await this.#endCall(call)
      // Such as a conversation that was compacted after the last prompt.
      if (this.#unwritten.entries.some(({ isMessage }) => isMessage)) await this.#turn()
      const open = this.#open
      if (!open) return
      for (const call of this.#calls.values()) {
        call.ending.reject(new StepError('cancelled', 'The agent ended during this call, so its outcome is unknown.'))
        await call.recorded
      }
      this.#calls.clear()
      this.#flush()
      open.turn.add(open.turn.conversation.repair())
      await this.#endTurn()
    })
  }

  /** Stops at once, for a turn that can record no more. */
  abandon(): void {
    this.#isOver = true
    clearInterval(this.#open?.poll)
    this.#open = undefined
    for (const { ending } of this.#calls.values()) ending.reject(new StepError('cancelled', 'The agent was stopped.'))
    this.#calls.clear()
    this.#unwritten = { entries: [] }
    this.transcript.close()
  }

  async #prompt({ prompt }: Entry) {
    // An agent that is interrupted calls no hook, so the turn before may still be open.
    await this.#endTurn()
    if (typeof prompt !== 'string') this.#gap('a prompt came without its text')
    await this.#turn(this.#options.hide(typeof prompt === 'string' ? prompt : ''))
  }

  async #call({ tool_use_id: id, tool_name: tool, tool_input: input }: Entry) {
    const { agent, root, hide } = this.#options
    const elsewhere = this.#options.findUncovered(stringsIn(input).join('\n'))
    if (elsewhere) return refuseCall(`The project is no longer at ${elsewhere}. It is at ${root}: use that path.`)

    const turn = await this.#turn()
    const isKnown = typeof id === 'string' && typeof tool === 'string'
    if (!isKnown) this.#gap('a hook had no known name, or a call had no tool or id')
    const call = { toolCallId: isKnown ? id : '', toolName: isKnown ? tool : 'unknown', input: mapStrings(input, hide) }
    await this.#endReported()
    const earlier = this.#calls.get(call.toolCallId)
    if (earlier) await this.#endCall(earlier)

    const ending = deferred<ToolResult>()
    const { recorded } = await turn.begin(call, ending.promise)
    const known = [...turn.conversation.unanswered, ...this.#unwritten.entries.flatMap(({ calls }) => calls)]
    const endsWith = (agent.hasNestedCalls && !known.includes(call.toolCallId) && known.at(-1)) || call.toolCallId
    const touchesFiles = !agent.harmlessTools.includes(call.toolName)
    this.#calls.set(call.toolCallId, { ...call, endsWith, touchesFiles, ending, recorded })
    const writers = [...this.#calls.values()].filter((each) => each.touchesFiles)
    if (writers.length > 1) for (const each of writers) each.overlapped = true
    return undefined
  }

  async #permit({ tool_name: tool, tool_input: given }: Entry) {
    const input = mapStrings(given, this.#options.hide)
    const turn = await this.#lock.hold(() => this.#turn())
    // The request does not say which call it is for.
    const calls = [...this.#calls.values()]
    const call = calls.find((each) => JSON.stringify(each.input) === JSON.stringify(input)) ?? calls.at(-1)
    const { approved, reason } = await turn.ask({ toolCallId: call?.toolCallId ?? '', toolName: String(tool), input })
    return decidePermission(approved, reason)
  }

  async #result({ tool_use_id: id, tool_response: response, error, agent_id: subagent }: Entry) {
    const call = this.#calls.get(id)
    if (!call) return
    const result: Result = {
      result: mapStrings(error ?? response, this.#options.hide),
      failed: error ? true : undefined,
    }
    call.reported = { result, left: countdownOf(subagent ? 0 : PATIENCE_MS) }
    await this.#catchUp()
  }

  /** Before the next call begins, ends those that have finished. */
  async #endReported() {
    const reported = () => [...this.#calls.values()].filter((call) => call.reported)
    await this.#catchUpUntil(() => !this.#options.agent.writesLate || reported().length === 0)
    for (const call of reported()) await this.#endCall(call)
  }

  async #stop({ last_assistant_message: text, error }: Entry) {
    const conversation = this.#open?.turn.conversation
    if (!conversation) return
    const { hide } = this.#options
    const answer = text ? hide(String(text)) : undefined
    await this.#catchUpUntil(() => conversation.tells(answer?.slice(-ANSWER_END) ?? ''))
    // For the lines with which an agent closes a turn.
    await sleep(2 * POLL_MS)
    await this.#endReported()
    if (!conversation.tells('') && this.#calls.size === 0)
      this.#gap(`its transcript ${this.transcript.path ?? ''} has no messages in a known form`)
    await this.#endTurn({ answer, error: error && hide(String(error)) })
  }

  async #catchUpUntil(isThere: () => boolean) {
    for (const left = countdownOf(PATIENCE_MS); ; await sleep(POLL_MS / 4)) {
      await this.#catchUp()
      if (isThere() || left() <= 0) return
    }
  }

  /** The open turn. Calls that come without a prompt, as from work in the background, get one with an empty prompt. */
  async #turn(prompt = ''): Promise<AgentTurn> {
    if (this.#open) return this.#open.turn
    const opened = await this.#options.openTurn(prompt)
    let polling: Promise<unknown> | undefined
    const poll = setInterval(() => {
      polling ??= this.#lock.hold(() => this.#catchUp()).then(() => (polling = undefined), ignore)
    }, POLL_MS)
    this.#open = { ...opened, poll }
    for (const message of this.gaps) opened.turn.noteGap(message)
    return opened.turn
  }

  async #endTurn(outcome?: Outcome) {
    await this.#catchUp()
    for (const call of this.#calls.values()) await this.#endCall(call)
    const open = this.#open
    this.#flush()
    clearInterval(open?.poll)
    this.#open = undefined
    await open?.end(outcome)
  }

  async #endCall(call: RunningCall, result: Result = call.reported?.result ?? { result: undefined }) {
    // Only a step that has a checkpoint can vouch for the results of others.
    const vouches = call.touchesFiles || ![...this.#calls.values()].some((each) => each.touchesFiles)
    this.#calls.delete(call.toolCallId)
    // What follows the last result belongs to the model's next move.
    const count = this.#unwritten.entries.findLastIndex(({ results }) => results.length > 0) + 1
    const conversation = vouches ? this.#take(count) : undefined
    call.ending.resolve({ ...result, overlapped: call.overlapped, conversation })
    await call.recorded
  }

  /** Reads the transcript, ends the calls whose results it has, and journals what it safely can. */
  async #catchUp() {
    const { agent, hide } = this.#options
    const { lines, isNew } = this.transcript.read()
    if (isNew) this.#unwritten = { entries: [], isNew }
    const results = new Map<string, Meaning['results'][number]>()
    for (const line of lines) {
      const parsed = parseJson(line)
      if (!parsed) this.#gap(`its transcript ${this.transcript.path} has a line that is not a JSON object`)
      if (!parsed) continue
      const entry = hide(line) === line ? parsed : mapStrings(parsed, hide)
      const meaning = agent.meaningOf(entry)
      this.#unwritten.entries.push({ ...meaning, entry })
      for (const result of meaning.results) results.set(result.id, result)
    }
    for (const call of this.#calls.values()) {
      const found = results.get(call.endsWith)
      const isOwn = call.endsWith === call.toolCallId || !call.reported
      if (found && isOwn) await this.#endCall(call, { result: found.text, failed: found.failed || undefined })
      else if (found || (call.reported && call.reported.left() <= 0)) await this.#endCall(call)
    }
    this.#flush()
  }

  #flush() {
    const firstResult = this.#unwritten.entries.findIndex(({ results }) => results.length > 0)
    const isChanging = [...this.#calls.values()].some(({ touchesFiles }) => touchesFiles)
    const part = this.#open && this.#take(isChanging && firstResult >= 0 ? firstResult : Infinity)
    if (part) this.#open?.turn.add(part)
  }

  #take(count: number): Part | undefined {
    const { entries, isNew } = this.#unwritten
    if (Math.min(count, entries.length) === 0) return undefined
    this.#unwritten = { entries: entries.slice(count) }
    return { entries: entries.slice(0, count).map(({ entry }) => entry), isNew }
  }

  #gap(what: string) {
    const message =
      `Belay does not understand this version of ${this.#options.agent.name}: ${what}. ` +
      'Files are still checkpointed, but the recorded conversation may be incomplete. Upgrade Belay.'
    if (this.gaps.has(message)) return
    this.gaps.add(message)
    this.#open?.turn.noteGap(message)
  }
}
