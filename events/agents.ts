// How a recorded coding agent appears in a journal.

const PREFIX = 'agent:'

export const loopOfAgent = (agent: string) => PREFIX + agent

/** The agent that a loop records, such as `claude`. Undefined for any other loop. */
export const agentOf = (loop: string) => (loop.startsWith(PREFIX) ? loop.slice(PREFIX.length) : undefined)

/** The `input` of a tool call's step, and the data of the question that asks to approve it. */
export interface ToolCall {
  readonly toolCallId: string
  readonly toolName: string
  readonly input: unknown
}

/** The next entries of the agent's own transcript. A turn emits it as `conversation`. */
export interface ConversationPart<Entry = unknown> {
  readonly entries: readonly Entry[]
  /** It begins another conversation. */
  readonly isNew?: true | undefined
  /** Belay wrote it, to close what an agent that has gone left open. */
  readonly isRepair?: true
}

/** The value of a tool call's step. */
export interface ToolResult<Entry = unknown> {
  /** What the model was given, or else what the agent's hook said. */
  readonly result: unknown
  readonly failed?: true | undefined
  /** It ran beside another call that can change files, so their changes may be mixed. */
  readonly overlapped?: true | undefined
  /** Stored with the step, and so together with the files that it tells of. */
  readonly conversation?: ConversationPart<Entry> | undefined
}
