import type { ModelMessage, StepResult, Tool, ToolSet, TypedToolCall } from 'ai'
import { type Context, contextFor } from './context.js'
import { messageOf } from './json.js'
import type { AgentSettings } from './settings.js'

/** What is to become of a call to one of the agent's own tools. */
export type Verdict = 'run' | 'ask' | { error: string; isInvalid?: true } | { isDenied: true; reason?: string }

type Call = TypedToolCall<ToolSet>
type Ending = Pick<StepResult<ToolSet>, 'finishReason'>
type Situation = Ending & { settings: AgentSettings; messages: ModelMessage[]; context: Context }

/** SDK 7's `toolApproval`. */
type Status = string | { type: string; reason?: string } | undefined
type Rule = (...args: unknown[]) => Status | Promise<Status>
type Policy = Rule | Record<string, Status | Rule>

export const endedEarly = ({ finishReason }: Ending) => finishReason !== 'stop' && finishReason !== 'tool-calls'

/** As in the SDK, the agent's `toolApproval` comes before the tool's own `needsApproval`. */
async function statusOf(toolCall: Call, tool: Tool, { settings, messages, context }: Situation): Promise<Status> {
  const { toolApproval: policy = {}, tools } = settings as AgentSettings & { toolApproval?: Policy }
  const { toolName, toolCallId, input } = toolCall
  const { runtimeContext, toolsContext } = context
  if (typeof policy === 'function') return policy({ toolCall, tools, messages, runtimeContext, toolsContext })

  const given = { toolCallId, messages, ...(await contextFor(tool, toolName, context)) }
  const rule = Object.hasOwn(policy, toolName) ? policy[toolName] : undefined
  if (typeof rule === 'function') return rule(input, { ...given, toolContext: given.context, runtimeContext })
  if (rule) return rule
  const { needsApproval } = tool
  const asks = typeof needsApproval === 'function' ? await needsApproval(input, given) : needsApproval
  return asks ? 'user-approval' : undefined
}

/** Undefined for a call that the provider or the sender must answer. */
export async function judge(call: Call, situation: Situation): Promise<Verdict | undefined> {
  if (call.providerExecuted) return undefined
  if (call.invalid) return { error: messageOf(call.error), isInvalid: true }
  if (endedEarly(situation)) {
    return { error: `The tool was not run, because the answer ended early (${situation.finishReason}).` }
  }
  const tool = situation.settings.tools?.[call.toolName] as Tool | undefined
  if (!tool?.execute) return undefined
  try {
    const status = (await statusOf(call, tool, situation)) ?? 'approved'
    const { type, reason } = typeof status === 'string' ? { type: status, reason: undefined } : status
    if (type === 'denied') return { isDenied: true, reason }
    return type === 'approved' || type === 'not-applicable' ? 'run' : 'ask'
  } catch (error) {
    return { error: `The tool was not run, because checking whether it needs approval failed: ${messageOf(error)}` }
  }
}
