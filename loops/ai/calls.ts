import type { Tool, ToolApprovalResponse, ToolCallPart, ToolResultPart, ToolSet } from 'ai'
import { hasKind } from '../../errors.js'
import type { StepContext } from '../../index.js'
import { readApproval } from '../approval.js'
import { runStep, type StepSettings, settingsOf } from '../steps.js'
import { contextFor, parse } from './context.js'
import { messageOf, toJson } from './json.js'
import type { Answer, AnswerPart, Progress } from './model.js'
import type { AgentTurn } from './settings.js'

type ModelOutput = ToolResultPart['output']

/** The data of a question named 'approval'. */
export interface ApprovalRequest {
  readonly toolCallId: string
  readonly toolName: string
  readonly input: unknown
}

export interface Outcome {
  readonly call: ToolCallPart
  /** What the model is shown. */
  readonly shown: ModelOutput
  /** What the tool returned, if it did. */
  readonly returned?: { output: unknown }
}

const CUT_OFF =
  'The tool was cut off while it ran, so its outcome is unknown: it may or may not have had its effect. ' +
  'Find out before you repeat it.'
const NOT_RUN = 'The tool was not run, because the turn was interrupted.'

export const isToolCall = (part: AnswerPart): part is ToolCallPart => part.type === 'tool-call'

export const failed = (call: ToolCallPart, value: string): Outcome => ({ call, shown: { type: 'error-text', value } })

const denied = (call: ToolCallPart, reason: string | undefined): Outcome => ({
  call,
  shown: { type: 'execution-denied', ...(reason && { reason }) },
})

export const resultOf = ({ call: { toolCallId, toolName, providerOptions }, shown }: Outcome): ToolResultPart => ({
  type: 'tool-result',
  toolCallId,
  toolName,
  output: shown,
  ...(providerOptions && { providerOptions }),
})

/** Never rejects: a question that is closed without an answer is a refusal. */
async function askApproval(turn: AgentTurn, { toolCallId, toolName, input }: ToolCallPart) {
  const request: ApprovalRequest = { toolCallId, toolName, input }
  const answer = await turn.ask('approval', request).catch((error: unknown) => ({ reason: messageOf(error) }))
  return readApproval(answer)
}

async function execute(
  turn: AgentTurn,
  tool: Tool,
  call: ToolCallPart,
  progress: () => Progress,
  abortSignal: AbortSignal,
) {
  const { toolCallId, toolName, input } = call
  const { messages, context } = progress()
  let output: unknown = await tool.execute?.(input, {
    toolCallId,
    messages,
    abortSignal,
    ...(await contextFor(tool, toolName, context)),
  })
  if (Symbol.asyncIterator in Object(output)) {
    const stream = output as AsyncIterable<unknown>
    output = undefined
    for await (output of stream) turn.emit('preliminary', { toolCallId, output: toJson(output) })
  }
  const shown = tool.toModelOutput && (toJson(await tool.toModelOutput({ toolCallId, input, output })) as ModelOutput)
  return { output: toJson(output), ...(shown && { shown }) }
}

/** Never rejects: whatever goes wrong is the call's result, so the conversation is always one that a provider takes. */
async function runTool(
  turn: AgentTurn,
  call: ToolCallPart,
  work: (step: StepContext) => ReturnType<typeof execute>,
  settings: StepSettings,
): Promise<Outcome> {
  if (turn.signal.aborted) return failed(call, NOT_RUN)
  try {
    const { output, shown } = await runStep(turn, `tool ${call.toolName}`, work, settings)
    const plain: ModelOutput =
      typeof output === 'string' ? { type: 'text', value: output } : { type: 'json', value: output }
    return { call, shown: shown ?? plain, returned: { output } }
  } catch (error) {
    if (hasKind(error, 'step_outcome_unknown', 'interrupted')) return failed(call, CUT_OFF)
    return failed(call, hasKind(error, 'step_timeout') ? `${messageOf(error)} ${CUT_OFF}` : messageOf(error))
  }
}

/**
 * Gives an outcome to each call that is the agent's to run. Questions open together. Calls that touch no files run
 * side by side, and any other runs alone, so that each sees the files as the calls before it left them.
 */
export async function runCalls(
  turn: AgentTurn,
  tools: ToolSet,
  { content, verdicts, unparsed }: Answer,
  progress: () => Progress,
): Promise<Outcome[]> {
  const planned = content.filter(isToolCall).flatMap((call, index) => {
    const verdict = verdicts[index]
    return verdict ? { call, verdict, approval: verdict === 'ask' ? askApproval(turn, call) : undefined } : []
  })
  const outcomes: Promise<Outcome>[] = []
  const settle = (outcome: Outcome) => outcomes.push(Promise.resolve(outcome))
  for (const { call, verdict, approval } of planned) {
    const { approved, reason } = (await approval) ?? { approved: true }
    const tool = tools[call.toolName] as Tool | undefined
    if (typeof verdict === 'object')
      settle('error' in verdict ? failed(call, verdict.error) : denied(call, verdict.reason))
    else if (!approved) settle(denied(call, reason))
    else {
      try {
        const input = unparsed?.includes(content.indexOf(call))
          ? await parse(tool?.inputSchema, call.input)
          : call.input
        const settings = { once: true, input: call.input, ...settingsOf(tool ?? {}, input) }
        const work = ({ signal }: StepContext) => execute(turn, tool ?? missing, { ...call, input }, progress, signal)
        const isAlone = turn.hasFiles && settings.files !== false
        if (isAlone) await Promise.all(outcomes)
        outcomes.push(runTool(turn, call, work, settings))
        if (isAlone) await outcomes.at(-1)
      } catch (error) {
        settle(failed(call, messageOf(error)))
      }
    }
  }
  return Promise.all(outcomes)
}

/** Stands for a tool that was removed from the code while a call to it was open. */
const missing = { execute: () => Promise.reject(new Error('This tool no longer exists.')) } as unknown as Tool

/** Asks about the calls that the provider runs itself once they are approved, such as those to an MCP server. */
export function approveForProvider(turn: AgentTurn, { content }: Answer): Promise<ToolApprovalResponse[]> {
  const calls = content.filter(isToolCall)
  const requests = content.filter((part) => part.type === 'tool-approval-request')
  return Promise.all(
    requests.map(async ({ approvalId, toolCallId }) => ({
      type: 'tool-approval-response' as const,
      approvalId,
      providerExecuted: true,
      ...(await askApproval(turn, calls.find((call) => call.toolCallId === toolCallId) as ToolCallPart)),
    })),
  )
}
