import { type Deferred, deferred, ignore } from '../../async/waiting.js'
import { loopOfAgent } from '../../events/index.js'
import {
  defineLoop,
  type Loop,
  type Service,
  type Session,
  SessionError,
  type SessionEvent,
  type StartContext,
  StepError,
  UsageError,
} from '../../index.js'
import { checkOptions, checkValue, is, isObject, type Rules, rule } from '../../options.js'
import type { Agent, Entry } from './agent.js'
import type { OpenTurn, Outcome } from './recorder.js'
import { type AgentOptions, checkCanRecord, runAgent } from './run.js'
import { AgentTurn, readOpenTurn } from './turn.js'

// The two ways to run an agent. Both make the same sessions, so either can go on with the other's.

type Context = StartContext & { readonly root: string }
type Resources = { readonly context: Context; readonly earlier: readonly SessionEvent[] }
export type AgentLoop = Loop<string, string, Resources, Entry>

const CONTINUE = 'You were stopped before you had finished. Go on with the task from where you were.'

const OPTIONS: Rules<AgentOptions> = { command: is.filledString, args: is.strings, env: rule('an object', isObject) }

interface Mode {
  /** Whether an approval that an earlier owner left open is still wanted. */
  readonly keepsApprovals: boolean
  onStart?(context: Context): void
  /** Has the agent work on a turn, once what was recorded of that turn has been replayed. */
  answer(turn: AgentTurn, prompt: string, context: Context): Promise<Outcome | undefined>
}

function loopOf(agent: Agent, mode: Mode): AgentLoop {
  return defineLoop({
    name: loopOfAgent(agent.name),
    async start(given) {
      const { id, root } = given
      if (root === undefined)
        throw new SessionError('no_workspace', `Session ${id} has no files. Give its rig a workspace.`)
      const context = { ...given, root }
      mode.onStart?.(context)
      return { context, earlier: await readOpenTurn(context) }
    },
    async turn(turn, prompt: string) {
      checkValue(agent.name, 'prompt', prompt, is.string)
      const { context, earlier } = turn.resources
      const recorded = new AgentTurn(agent, turn)
      try {
        await recorded.replay(earlier, mode.keepsApprovals)
        const { answer = '', error } = (await mode.answer(recorded, prompt, context)) ?? {}
        if (error) throw new StepError('agent_failed', `${agent.name} failed: ${error}`)
        return answer
      } finally {
        recorded.remember()
      }
    },
  })
}

/** Starts the agent for each turn, from the journal's conversation. So any worker can take any turn, or finish one. */
export function unattendedLoop(agent: Agent, given?: AgentOptions): AgentLoop {
  const options = checkOptions(`${agent.name}Loop`, given, OPTIONS)
  return loopOf(agent, {
    keepsApprovals: true,
    async answer(turn, prompt, context) {
      const { conversation, signal } = turn
      signal.throwIfAborted()
      let outcome: Outcome | undefined
      const { exitCode, output, gaps } = await runAgent(agent, context, {
        ...options,
        signal,
        conversation: conversation.entries,
        prompt: conversation.tells(context.mask(prompt)) ? CONTINUE : prompt,
        openTurn: async () => ({ turn, end: async (latest) => (outcome = latest ?? outcome) }),
      })
      return (
        outcome ?? { error: [`It ended with ${exitCode} before it had answered.`, output.trim(), ...gaps].join(' ') }
      )
    },
  })
}

/** An agent that has this process's terminal, or its stdin and stdout, and whose prompts come from there. */
export interface AttachedAgent {
  /** The loop for its session. By itself it only closes a turn that was cut off. */
  readonly loop: AgentLoop
  /** Throws if its arguments cannot be recorded, or if a folder that is about to be captured holds its login. */
  check(folder: string | undefined): void
  /** Runs it in a live session of `loop`, until it exits. `gaps` say what could not be recorded. */
  run(
    session: Session,
    onStarted?: (service: Service) => void,
  ): Promise<{ exitCode: number | undefined; gaps: string[] }>
}

export function attachAgent(agent: Agent, given?: AgentOptions): AttachedAgent {
  const options = checkOptions('recordAgent', given, OPTIONS)
  const contexts = new Map<string, Context>()
  /** By session: the prompt that the agent has just had, whose turn is about to begin. */
  const awaited = new Map<
    string,
    { prompt: string; turn: Deferred<AgentTurn>; outcome: Promise<Outcome | undefined> }
  >()

  const loop = loopOf(agent, {
    keepsApprovals: false,
    onStart: (context) => contexts.set(context.id, context),
    async answer(turn, prompt, { id }) {
      const next = awaited.get(id)
      if (turn.isResumed) return undefined
      if (next?.prompt !== prompt)
        throw new UsageError('invalid_argument', `${agent.name} did not get this prompt. Give it to "belay agent".`)
      awaited.delete(id)
      next.turn.resolve(turn)
      return next.outcome
    },
  })

  async function run(session: Session, onStarted?: (service: Service) => void) {
    const stateOf = () => session.view.getSnapshot().context
    if (stateOf().turn?.paused) await session.proceed().catch(ignore)
    await session.idle()

    const stopper = new AbortController()
    async function openTurn(prompt: string): Promise<OpenTurn> {
      const [begun, outcome] = [deferred<AgentTurn>(), deferred<Outcome | undefined>()]
      awaited.set(session.id, { prompt, turn: begun, outcome: outcome.promise })
      const { result } = await session.submit(prompt)
      result.catch(begun.reject)
      const turn = await begun.promise
      // An agent cannot be interrupted from outside, and must not go on unrecorded.
      turn.signal.addEventListener('abort', () => {
        stopper.abort()
        outcome.resolve(undefined)
      })
      async function end(latest: Outcome | undefined) {
        outcome.resolve(latest)
        await result.catch(ignore)
      }
      return { turn, end }
    }

    const conversation = stateOf().memory as Entry[]
    const context = contexts.get(session.id) as Context
    const { exitCode, gaps } = await runAgent(agent, context, {
      ...options,
      conversation,
      openTurn,
      onStarted,
      signal: stopper.signal,
    })
    return { exitCode, gaps }
  }
  return { loop, run, check: (folder) => checkCanRecord(agent, folder, options, false) }
}
