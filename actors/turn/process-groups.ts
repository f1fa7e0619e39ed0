import type { SessionState } from '../../events/state.js'
import { killTrees } from '../../process/index.js'

/** Kills what the running steps of a session's last owner started, as far as this machine can reach. */
export const killOrphans = ({ turn }: SessionState) => killTrees(turn?.steps.flatMap((step) => step.leaders) ?? [])
