import type { ModelMessage, OutputInterface, SystemModelMessage, streamText, ToolLoopAgentSettings, ToolSet } from 'ai'
import type { Loop, Turn } from '../../index.js'

type Streaming = Parameters<typeof streamText<ToolSet>>[0]

/** The settings of the AI SDK's `ToolLoopAgent`, and a few more. */
export type AgentSettings<Tools extends ToolSet = ToolSet, Result = unknown> = Omit<
  ToolLoopAgentSettings<never, Tools, OutputInterface<Result>>,
  'prepareCall' | 'callOptionsSchema' | 'experimental_toolApprovalSecret'
> &
  Pick<Streaming, 'experimental_transform'> & {
    /** The loop's name. By default `id`, or else 'agent'. */
    name?: string
    version?: Loop['version']
    /** Another name for `instructions`, as in `streamText`. */
    system?: string | SystemModelMessage | SystemModelMessage[]
    /** Milliseconds before a model call's first retry, unless the provider says when. It doubles. Default 2,000. */
    retryDelay?: number
  }

export type AgentTurn = Turn<unknown, ModelMessage>
