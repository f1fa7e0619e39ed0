import type { InferToolInput, ModelMessage, Tool, ToolSet } from 'ai'
import { defineLoop, type Loop } from '../../index.js'
import { type StepSettingsFor, withSettings } from '../steps.js'
import { type AgentReply, AgentRun } from './agent.js'
import type { AgentInput } from './conversation.js'
import { type AgentSettings, checkSettings } from './settings.js'

export type { Approval } from '../approval.js'
export type { CurrentStep, StepSettings } from '../steps.js'
export { currentStep } from '../steps.js'
export type { AgentReply } from './agent.js'
export type { ApprovalRequest } from './calls.js'
export type { AgentInput } from './conversation.js'
export type { Draft } from './reading.js'
export { draftsIn, usageIn } from './reading.js'
export type { AgentSettings } from './settings.js'
export type { WorkspaceToolOptions } from './tools/index.js'
export { workspaceTools } from './tools/index.js'

/** A loop whose turns are an agent's answers. The session's memory is the conversation. */
export function agentLoop<Tools extends ToolSet = Record<never, never>, Result = string>(
  given: AgentSettings<Tools, Result>,
): Loop<AgentInput, AgentReply<Tools, Result>, undefined, ModelMessage> {
  const settings = given as unknown as AgentSettings
  checkSettings(settings)
  return defineLoop({
    name: settings.name ?? settings.id ?? 'agent',
    version: settings.version,
    turn: (turn, input) => new AgentRun(turn, settings, input).run() as Promise<never>,
  })
}

/** The same tool, with settings for its step. `once: false` marks it as safe to run again after it was cut off. */
export function asStep<T extends Tool>(tool: T, settings: StepSettingsFor<InferToolInput<T>>): T {
  return withSettings(tool, settings)
}
