import { UsageError } from '../../index.js'
import { claude } from './claude.js'
import { codex } from './codex.js'
import { type AgentLoop, type AttachedAgent, attachAgent, unattendedLoop } from './loops.js'
import { opencode } from './opencode.js'
import type { AgentOptions } from './run.js'

export type { Approval } from '../approval.js'
export type { AgentLoop, AgentOptions, AttachedAgent }

const AGENTS = [claude, codex, opencode]

/** Claude Code, unattended: an input is a prompt, and a permission request is the question `approval`. */
export const claudeLoop = (options?: AgentOptions): AgentLoop => unattendedLoop(claude, options)
/** The same for Codex. */
export const codexLoop = (options?: AgentOptions): AgentLoop => unattendedLoop(codex, options)
/** The same for opencode. */
export const opencodeLoop = (options?: AgentOptions): AgentLoop => unattendedLoop(opencode, options)

/** What `belay agent` runs: an agent in its own interface, recorded. */
export function recordAgent(name: string, options?: AgentOptions): AttachedAgent {
  const agent = AGENTS.find((each) => each.name === name)
  if (agent) return attachAgent(agent, options)
  throw new UsageError(
    'invalid_argument',
    `Belay records ${AGENTS.map((each) => each.name).join(', ')}, and not ${JSON.stringify(name)}. Run any other program with "belay run --here --tty".`,
  )
}
