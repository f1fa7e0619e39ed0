import * as sdk from 'ai'
import {
  DefaultGeneratedFile,
  type LanguageModelUsage,
  type ModelMessage,
  type StepResult,
  type ToolCallPart,
  type ToolSet,
} from 'ai'
import { isToolCall, type Outcome } from './calls.js'
import type { Context } from './context.js'
import type { Answer, AnswerPart } from './model.js'

type Step = StepResult<ToolSet>
type Part = Step['content'][number]

const IS_SDK_7 = 'isStepCount' in sdk

const isDynamic = (tools: ToolSet, name: string) => !tools[name] || tools[name].type === 'dynamic'

function partOf(recorded: AnswerPart, answer: Answer, tools: ToolSet): object {
  const { providerOptions: providerMetadata, ...part } = recorded as AnswerPart & { providerOptions?: unknown }
  const calls = answer.content.filter(isToolCall)
  const callOf = (id: string) => calls.find(({ toolCallId }) => toolCallId === id)
  switch (part.type) {
    case 'file':
      return {
        type: 'file',
        file: new DefaultGeneratedFile({ data: part.data as string, mediaType: part.mediaType }),
        providerMetadata,
      }
    case 'tool-call': {
      const verdict = answer.verdicts[calls.indexOf(recorded as ToolCallPart)]
      const invalid = typeof verdict === 'object' && 'isInvalid' in verdict && { invalid: true, dynamic: true }
      return { ...part, providerMetadata, dynamic: isDynamic(tools, part.toolName), ...invalid }
    }
    case 'tool-approval-request':
      return { ...part, toolCall: callOf(part.toolCallId) }
    case 'tool-result': {
      const { value } = part.output as { value?: unknown }
      const outcome =
        part.output.type === 'error-json' ? { type: 'tool-error', error: value } : { type: part.type, output: value }
      return { ...callOf(part.toolCallId), ...part, ...outcome, providerExecuted: true, providerMetadata }
    }
    default:
      return { ...part, providerMetadata }
  }
}

function outcomePart({ call: { toolCallId, toolName, input }, shown, returned }: Outcome, tools: ToolSet): object[] {
  const call = { toolCallId, toolName, input, dynamic: isDynamic(tools, toolName) }
  if (returned) return [{ type: 'tool-result', ...call, ...returned }]
  return shown.type === 'error-text' ? [{ type: 'tool-error', ...call, error: new Error(shown.value) }] : []
}

/** What the SDK would give `stopWhen`, `prepareStep` and the callbacks for this step, built from what was recorded. */
export function toStepResult(
  answer: Answer,
  outcomes: Outcome[],
  around: {
    tools: ToolSet
    stepNumber: number
    context: Context
    messages: ModelMessage[]
    allMessages: ModelMessage[]
  },
): Step {
  const { tools, stepNumber } = around
  const content = [
    ...answer.content.map((part) => partOf(part, answer, tools)),
    ...answer.details.sources,
    ...outcomes.flatMap((outcome) => outcomePart(outcome, tools)),
  ] as Part[]
  const all = <Type extends Part['type']>(type: Type) =>
    content.filter((part): part is Extract<Part, { type: Type }> => part.type === type)
  const textOf = (parts: { text: string }[]) => parts.map(({ text }) => text).join('')
  const [reasoning, toolCalls, toolResults] = [all('reasoning'), all('tool-call'), all('tool-result')]
  return {
    ...answer.details,
    stepNumber,
    content,
    text: textOf(all('text')),
    reasoning,
    reasoningText: reasoning.length > 0 ? textOf(reasoning) : undefined,
    files: all('file').map(({ file }) => file),
    toolCalls,
    staticToolCalls: toolCalls.filter((call) => call.dynamic !== true),
    dynamicToolCalls: toolCalls.filter((call) => call.dynamic === true),
    toolResults,
    staticToolResults: toolResults.filter((result) => result.dynamic !== true),
    dynamicToolResults: toolResults.filter((result) => result.dynamic === true),
    ...around.context,
    experimental_context: around.context.experimental_context,
    functionId: undefined,
    metadata: undefined,
    request: {},
    response: {
      ...answer.response,
      messages: (IS_SDK_7 ? around.messages : around.allMessages) as Step['response']['messages'],
    },
  }
}

/** The fields of `onFinish` that SDK 7 gathers from all the steps, where SDK 6 gives those of the last. */
const GATHERED = [
  'content',
  'files',
  'sources',
  'toolCalls',
  'staticToolCalls',
  'dynamicToolCalls',
  'toolResults',
  'staticToolResults',
  'dynamicToolResults',
  'warnings',
] as const

/** What the SDK would give `onFinish`. `output` is there if the agent has that setting. */
export function toFinishEvent(
  steps: Step[],
  totalUsage: LanguageModelUsage,
  parsed: { output?: unknown },
): Step & { steps: Step[]; totalUsage: LanguageModelUsage } {
  const finalStep = steps.at(-1) as Step
  const event = { ...finalStep, steps, totalUsage }
  if (!IS_SDK_7) return event
  const gathered = Object.fromEntries(
    GATHERED.map((name) => [name, steps.flatMap((step): unknown[] => step[name] ?? [])]),
  )
  const responseMessages = steps.flatMap(({ response }) => response.messages)
  return Object.assign(event, gathered, parsed, { usage: totalUsage, finalStep, responseMessages })
}

const add = (a: number | undefined, b: number | undefined) => (a === undefined ? b : a + (b ?? 0))

/** A count stays undefined if no provider reported it. */
export function totalOf(usages: readonly LanguageModelUsage[]): LanguageModelUsage {
  const sum = (count: (usage: LanguageModelUsage) => number | undefined) => usages.map(count).reduce(add, undefined)
  return {
    inputTokens: sum((usage) => usage.inputTokens),
    inputTokenDetails: {
      noCacheTokens: sum((usage) => usage.inputTokenDetails.noCacheTokens),
      cacheReadTokens: sum((usage) => usage.inputTokenDetails.cacheReadTokens),
      cacheWriteTokens: sum((usage) => usage.inputTokenDetails.cacheWriteTokens),
    },
    outputTokens: sum((usage) => usage.outputTokens),
    outputTokenDetails: {
      textTokens: sum((usage) => usage.outputTokenDetails.textTokens),
      reasoningTokens: sum((usage) => usage.outputTokenDetails.reasoningTokens),
    },
    totalTokens: sum((usage) => usage.totalTokens),
  }
}
