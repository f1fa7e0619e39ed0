import {
  type AssistantModelMessage,
  asSchema,
  jsonSchema,
  type ModelMessage,
  type StepResult,
  streamText,
  type Tool,
  type ToolSet,
} from 'ai'
import { copyValue, type RetryOptions } from '../../index.js'
import { type Change, type Context, changed, preparing } from './context.js'
import { mapValues, messageOf, mutableCopy } from './json.js'
import type { AgentSettings, AgentTurn } from './settings.js'
import { judge, type Verdict } from './verdicts.js'

export const MODEL_STEP = 'model'

type Step = StepResult<ToolSet>
export type AnswerPart = Exclude<AssistantModelMessage['content'], string>[number]

/** What is recorded of one model call. The prompt is not: replay builds it again from the memory. */
export interface Answer {
  readonly details: Pick<
    Step,
    'model' | 'finishReason' | 'rawFinishReason' | 'usage' | 'providerMetadata' | 'sources' | 'warnings'
  >
  /** The assistant's message, with the provider's metadata where its next call expects it. */
  readonly content: AnswerPart[]
  readonly response: Pick<Step['response'], 'id' | 'modelId' | 'timestamp'>
  /** For each tool call in `content`, in order. None for a call that the provider or the sender must answer. */
  readonly verdicts: (Verdict | undefined)[]
  /** The places in `content` of the calls whose input is as the model wrote it, and must be parsed again. */
  readonly unparsed?: number[]
  /** What `prepareStep` changed, if anything. */
  readonly context?: Change
}

export interface Progress {
  readonly messages: ModelMessage[]
  readonly steps: Step[]
  readonly context: Context
}

const MAX_RETRIES = 5
const MAX_DELAY = 60_000

/** What the SDK's `APICallError` and `GatewayError` have in common. */
interface CallError {
  isRetryable?: boolean
  statusCode?: number
  responseHeaders?: Record<string, string>
  cause?: CallError
}

/** An answer that began and did not end, or that took too long. The SDK itself never tries those again. */
class BrokenAnswer extends Error {
  override name = 'BrokenAnswer'
}

function retryAfter({ responseHeaders, cause }: CallError): number | undefined {
  const headers = responseHeaders ?? cause?.responseHeaders ?? {}
  const given = headers['retry-after'] ?? ''
  const readings = [Number.parseFloat(headers['retry-after-ms'] ?? ''), Number(given || Number.NaN) * 1000]
  return [...readings, Math.max(0, Date.parse(given) - Date.now())].find((ms) => Number.isFinite(ms) && ms >= 0)
}

/** The step's own retries are used instead of the SDK's, because their count and their deadline survive a crash. */
export const retryOf = ({ maxRetries = MAX_RETRIES, retryDelay = 2000 }: AgentSettings): RetryOptions => ({
  attempts: maxRetries + 1,
  delay: retryDelay,
  maxDelay: Math.max(MAX_DELAY, retryDelay),
  when: (error) =>
    error instanceof BrokenAnswer ||
    ((error as CallError).isRetryable === true && (retryAfter(error as CallError) ?? true)),
})

/** The settings that the turn applies itself, because they span model calls or decide about tools. */
const APPLIED_BY_TURN = Object.fromEntries(
  ['stopWhen', 'toolApproval', 'onStepEnd', 'onStepFinish', 'onEnd', 'onFinish'].map((name) => [name, undefined]),
)

function isStorable(value: unknown): boolean {
  try {
    copyValue(value)
    return true
  } catch {
    return false
  }
}

/**
 * A tool as the model call gets it: the SDK checks calls to it, but does not run them, as each is a step of its own.
 * Its schema may turn an input into something that cannot be stored, such as an instance of a class. `written` then
 * keeps what the model wrote, which is recorded instead, and parsed again for the tool.
 */
function declaredOnly(tool: Tool, written: Map<unknown, unknown>): Tool {
  const schema = asSchema(tool.inputSchema)
  async function validate(value: unknown) {
    const parsed = (await schema.validate?.(value)) ?? { success: true, value }
    if (parsed.success && !isStorable(parsed.value)) written.set(parsed.value, value)
    return parsed
  }
  const inputSchema = jsonSchema(() => schema.jsonSchema, { validate })
  return { ...tool, inputSchema, execute: undefined, needsApproval: undefined } as Tool
}

/** Passes tokens on as they come, and throws unless the answer is whole. */
async function relay(turn: AgentTurn, stream: ReturnType<typeof streamText>['fullStream'], onContent: () => void) {
  let hasBegun = false
  let isFinal = false
  try {
    for await (const part of stream) {
      if (part.type === 'start-step') hasBegun = true
      if (/^(text|reasoning|tool)-/.test(part.type)) onContent()
      if (part.type === 'text-delta' && part.text) turn.emit('text', part.text)
      if (part.type === 'reasoning-delta' && part.text) turn.emit('reasoning', part.text)
      if (part.type === 'error') {
        // Trust `isRetryable` only in an error part. The SDK also sets it to false for a dropped connection, but
        // throws that error instead.
        isFinal = (Object(part.error) as { isRetryable?: boolean }).isRetryable === false
        throw part.error
      }
      if (part.type === 'abort') throw new BrokenAnswer(`The model call was cut short: ${part.reason}`)
      if (part.type !== 'finish-step') continue
      const isSilent = part.finishReason === 'other' && !part.rawFinishReason && part.usage.outputTokens === undefined
      if (isSilent || part.finishReason === 'error')
        throw new BrokenAnswer("The model's answer stopped before its end.")
    }
  } catch (cause) {
    const { name, statusCode } = Object(cause) as { name?: string; statusCode?: number }
    const isBroken = hasBegun || statusCode === 200 || name === 'TimeoutError' || name === 'AI_NoOutputGeneratedError'
    if (isFinal || !isBroken || cause instanceof BrokenAnswer || (statusCode ?? 0) >= 400) throw cause
    throw new BrokenAnswer(`The model's answer broke off: ${messageOf(cause)}`, { cause })
  }
}

/** One attempt at one model call. The user's functions that may do I/O are called here too, inside its step. */
export async function callModel(
  turn: AgentTurn,
  settings: AgentSettings,
  progress: Progress,
  signal: AbortSignal,
  onContent: () => void,
): Promise<Answer> {
  const { tools = {}, prepareStep: prepare } = settings
  const { steps, context } = progress
  // The memory is frozen, and `prepareStep` is often written to set providerOptions in place, on a message or a part.
  const messages = mutableCopy(progress.messages)
  const written = new Map<unknown, unknown>()
  let change: Change | undefined
  const request = new AbortController()
  const result = streamText({
    onError() {},
    ...settings,
    ...APPLIED_BY_TURN,
    system: settings.instructions ?? settings.system,
    messages,
    tools: mapValues(tools, (tool) => declaredOnly(tool as Tool, written)),
    prepareStep:
      prepare &&
      preparing(
        (given) => prepare({ ...given, steps, stepNumber: steps.length }),
        context,
        (noted) => (change = noted),
      ),
    maxRetries: 0,
    abortSignal: AbortSignal.any([signal, request.signal]),
  })
  await relay(turn, result.fullStream, onContent).catch((error: unknown) => {
    request.abort()
    throw error
  })

  const [step] = (await result.steps) as [Step]
  const { model, finishReason, rawFinishReason, usage, providerMetadata, sources, warnings, response } = step
  const situation = { settings, messages, finishReason, context: changed(context, change) }
  const parts = (response.messages.find(({ role }) => role === 'assistant')?.content ?? []) as AnswerPart[]
  // SDK 7's messages have copies of the inputs, which `written` would not know.
  const originals = [...step.toolCalls]
  const unparsed: number[] = []
  const content = parts.map((part, index) => {
    const call = part.type === 'tool-call' && originals.shift()
    if (!call || !written.has(call.input)) return part
    unparsed.push(index)
    return { ...part, input: written.get(call.input) }
  })
  return {
    content,
    verdicts: await Promise.all(step.toolCalls.map((call) => judge(call, situation))),
    response: { id: response.id, modelId: response.modelId, timestamp: response.timestamp },
    details: { model, finishReason, rawFinishReason, usage, providerMetadata, sources, warnings },
    ...(unparsed.length > 0 && { unparsed }),
    ...(change && { context: change }),
  }
}
