import { countMessages, type Message } from '../coordination/mailbox.js'
import { SessionError } from '../errors.js'
import type { SessionState } from '../events/state.js'
import { perStore, type Store } from '../store-adapters/store.js'

// What waits for a session is bounded, whether it is in the journal already or still in the mail.

const MAX_WAITING = 10_000
/** Counting mail means listing it, so a count is used for this long, with this process's own messages added. */
const COUNT_LASTS = 1000

type Bounded = Extract<Message['type'], 'input' | 'tell'>

function checkWaiting({ id, queue, told }: SessionState, type: Bounded, inMail: number): void {
  if ((type === 'input' ? queue : told).length + inMail < MAX_WAITING) return
  const what = type === 'input' ? 'turns waiting' : 'things told that no question has taken yet'
  throw new SessionError('overloaded', `Session ${id} has ${MAX_WAITING} ${what}. Send again later.`)
}

/** For the owner, which reads the mail as it comes. */
export const checkQueue = (state: SessionState) => checkWaiting(state, 'input', 0)

const countsIn = perStore(() => ({
  since: -Infinity,
  byName: new Map<string, { listed: Promise<number>; posted: number; seq: number }>(),
}))

/** Counts in a message that is about to be posted, or refuses it. */
export async function admitMessage(store: Store, state: SessionState, type: Bounded): Promise<void> {
  const counts = countsIn(store)
  if (performance.now() - counts.since > COUNT_LASTS)
    Object.assign(counts, { since: performance.now(), byName: new Map() })
  const name = `${state.id} ${type}`
  const known = counts.byName.get(name)
  const count = known ?? {
    listed: store.retry(() => countMessages(store, state, type)),
    posted: 0,
    seq: state.seq,
  }
  counts.byName.set(name, count)
  try {
    checkWaiting(state, type, (await count.listed) + count.posted)
    count.posted++
  } catch (error) {
    // Messages that an owner has read since would be counted twice.
    if (!known || (known.seq === state.seq && error instanceof SessionError)) throw error
    if (counts.byName.get(name) === known) counts.byName.delete(name)
    return admitMessage(store, state, type)
  }
}
