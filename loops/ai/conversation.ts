import { type ModelMessage, modelMessageSchema, type ToolCallPart } from 'ai'
import { UsageError } from '../../index.js'
import { failed, isToolCall, resultOf } from './calls.js'
import type { AnswerPart } from './model.js'

/** What the user says, or messages to add to the conversation. */
export type AgentInput = string | readonly ModelMessage[]

const refuse = (why: string, cause?: unknown) =>
  new UsageError('invalid_argument', `${why} Send a text, or a list of the AI SDK's ModelMessages.`, { cause })

const partsOf = (message: ModelMessage | undefined) =>
  (typeof message?.content === 'object' ? message.content : []) as AnswerPart[]

/** The tool calls among these messages that have no result there. */
export function openCalls(messages: readonly ModelMessage[]): ToolCallPart[] {
  const open = new Map<string, ToolCallPart>()
  for (const part of messages.flatMap(partsOf)) {
    if (isToolCall(part)) open.set(part.toolCallId, part)
    if (part.type === 'tool-result') open.delete(part.toolCallId)
  }
  return [...open.values()]
}

/**
 * The messages that an input adds. It may answer the calls that the last turn left to the sender, which are those to
 * tools without `execute`. Any that it does not answer are closed, because no provider takes a call without a result.
 */
export function messagesFor(input: AgentInput, memory: readonly ModelMessage[]): ModelMessage[] {
  const given = (typeof input === 'string' ? [{ role: 'user', content: input }] : input) as ModelMessage[]
  if (!Array.isArray(given) || input.length === 0) throw refuse('The agent was sent nothing that it can read.')
  for (const [index, message] of given.entries()) {
    const { error } = modelMessageSchema.safeParse(message)
    if (error) throw refuse(`Message ${index + 1} is not well formed.`, error)
  }
  // The SDK accepts a call with an approval but no result, and would then refuse every later turn.
  const [open] = openCalls(given).filter((call) => !call.providerExecuted)
  if (open) {
    const advice = 'Give its result, or leave the call out. An approval in a message runs nothing.'
    throw new UsageError('invalid_argument', `The call ${open.toolCallId} to ${open.toolName} has no result. ${advice}`)
  }
  const lastOther = memory.findLastIndex(({ role }) => role !== 'tool')
  const latest = memory.slice(Math.max(0, lastOther))
  const firstOther = given.findIndex(({ role }) => role !== 'tool')
  const answers = firstOther < 0 ? given : given.slice(0, firstOther)
  const content = openCalls([...latest, ...answers])
    .filter((call) => !call.providerExecuted)
    .map((call) => resultOf(failed(call, 'Nobody gave this call a result.')))
  return content.length > 0 ? [{ role: 'tool', content }, ...given] : given
}
