import type { ModelMessage, OutputInterface, SystemModelMessage, streamText, ToolLoopAgentSettings, ToolSet } from 'ai'
import { type Loop, type Turn, UsageError } from '../../index.js'
import { checkKnown, is } from '../../options.js'

type Streaming = Parameters<typeof streamText<ToolSet>>[0]

const WATCH = "Subscribe to the session's events"
/** Settings of the SDK that have no meaning here, each with what to do instead. */
const UNSUPPORTED = {
  prompt: 'Send it to a session',
  messages: 'Send them to a session',
  abortSignal: 'Use session.interrupt',
  prepareCall: 'Use prepareStep',
  callOptionsSchema: 'Use prepareStep',
  experimental_toolApprovalSecret: 'Leave it out: approvals come from the journal, never from messages',
  experimental_toolCallers: 'Leave it out: only the model calls tools',
  toolCallConcurrency: 'Leave it out: only tools with files: false run side by side',
  onStart: WATCH,
  onToolExecutionStart: WATCH,
  onToolExecutionEnd: WATCH,
}

/** The settings of the AI SDK's `ToolLoopAgent`, and a few more. */
export type AgentSettings<Tools extends ToolSet = ToolSet, Result = unknown> = Omit<
  ToolLoopAgentSettings<never, Tools>,
  'output' | keyof typeof UNSUPPORTED
> &
  Pick<Streaming, 'experimental_transform'> & {
    output?: OutputInterface<Result>
    /** SDK 7's names for `onStepFinish` and `onFinish`. */
    onStepEnd?: ToolLoopAgentSettings<never, Tools>['onStepFinish']
    onEnd?: ToolLoopAgentSettings<never, Tools>['onFinish']
    /** The loop's name. By default `id`, or else 'agent'. */
    name?: string
    version?: Loop['version']
    /** Another name for `instructions`, as in `streamText`. */
    system?: string | SystemModelMessage | SystemModelMessage[]
    /** Milliseconds before a model call's first retry, unless the provider says when. It doubles. Default 2,000. */
    retryDelay?: number
  }

export type AgentTurn = Turn<unknown, ModelMessage>

export function checkSettings(settings: AgentSettings | undefined) {
  const refuse = (why: string) => new UsageError('invalid_argument', `agentLoop ${why}.`)
  if (!settings?.model) throw refuse('needs settings with a model, from any AI SDK provider')
  for (const [name, instead] of Object.entries(UNSUPPORTED)) {
    if ((settings as Record<string, unknown>)[name] !== undefined) throw refuse(`does not take ${name}. ${instead}`)
  }
  // Other names are the SDK's to judge: each version of it has more.
  const { maxRetries, retryDelay } = settings
  checkKnown('agentLoop', { maxRetries, retryDelay }, { maxRetries: is.atLeast(0), retryDelay: is.duration })
}
