import type { SessionState } from '../events/state.js'
import { readEvents } from '../journal/read.js'
import type { Store } from '../store-adapters/store.js'
import { type Checkpoint, lineTo, type Revision, readRevisions } from './checkpoints.js'
import { parentOf } from './lineage.js'

/** A turn, a step, or a change outside any: the files that it left, and what to call it. */
export interface Stage {
  readonly checkpoint: Checkpoint
  readonly title: string
}

const OUTSIDE = 'Changes made outside any step'

const shellWord = (word: string) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`)

/** The prompt or the command in a turn's input. */
function titleOf({ loop }: SessionState, input: unknown): string {
  const { command, prompt } = Object(input) as Record<string, unknown>
  const main = command ?? prompt ?? input
  if (loop === 'shell' && Array.isArray(main)) return main.map(String).map(shellWord).join(' ')
  return (typeof main === 'string' && main.trim()) || `A turn of ${loop}`
}

async function titlesOf(store: Store, state: SessionState): Promise<Map<string | undefined, string>> {
  const titles = new Map<string | undefined, string>()
  for await (const event of readEvents(store, state.id, { to: state.seq }))
    if (event.type === 'turn.submitted') titles.set(event.turnId, titleOf(state, event.input))
  return titles
}

export interface Work {
  readonly seed: Checkpoint
  readonly stages: Stage[]
  /** A session that this work was forked from, and that the store no longer has. */
  readonly missingParent: string | undefined
}

async function workOf(store: Store, state: SessionState, latest: Revision, bySteps: boolean): Promise<Work> {
  const [seed, ...line] = lineTo(latest) as [Checkpoint, ...Checkpoint[]]
  const origin = await parentOf(store, state)
  const parent = origin?.workspace && (await readRevisions(store, origin.id, state.forkOf?.seq))
  const work = parent
    ? await workOf(store, parent.state, parent.revisions.find(seed.ref) ?? parent.latest, bySteps)
    : { seed, stages: [], missingParent: state.forkOf?.id }
  const titles = await titlesOf(store, state)
  let [ref, lastKey]: (string | undefined)[] = [seed.ref]
  for (const checkpoint of line) {
    if (checkpoint.ref === ref) continue
    const { cause, turnId, stepId, step } = checkpoint
    // What a turn finds before its first step is someone else's doing.
    const isOwn = cause === 'step' || cause === 'turn' || (turnId !== undefined && turnId === lastKey)
    const key = !isOwn ? OUTSIDE : bySteps ? `${turnId} ${stepId}` : turnId
    const title = (isOwn && ((bySteps && step) || titles.get(turnId))) || OUTSIDE
    if (key === lastKey) work.stages.pop()
    work.stages.push({ checkpoint, title })
    ref = checkpoint.ref
    lastKey = key
  }
  return work
}

/** What a session did to its files up to a seq, turn by turn or step by step. A fork's work includes its ancestors'. */
export async function readWork(store: Store, id: string, to: number | undefined, bySteps: boolean): Promise<Work> {
  const { state, latest } = await readRevisions(store, id, to)
  return workOf(store, state, latest, bySteps)
}
