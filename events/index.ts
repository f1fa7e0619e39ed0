// `belay/events`: what a front end needs to fold a session's events. It must keep importing nothing of Node's.

export { agentOf, type ConversationPart, loopOfAgent, type ToolCall, type ToolResult } from './agents.js'
export { fold } from './fold.js'
export type { Ask, SessionState } from './state.js'
export { blankState, isAtRest } from './state.js'
export type { StoredError } from './stored-error.js'
export type { AttemptRecord, StepRecord, TurnRecord } from './timeline.js'
export { Timeline } from './timeline.js'
export type { EventType, Labels, Phase, SessionEvent } from './types.js'
