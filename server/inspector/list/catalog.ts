import { createAtom } from '@xstate/store'
import type { SessionPage, SessionSummary } from 'belay/http'
import { getJson, urlOf } from '../api.js'
import { type Connection, follow } from '../stream.js'

type Listing = Partial<SessionPage> & { connection: Connection }

/** Newest first. Of two summaries of one session, the later one stays. */
function merge(known: readonly SessionSummary[] | undefined, heard: readonly SessionSummary[]) {
  const byId = new Map(known?.map((session) => [session.id, session]))
  for (const session of heard) {
    const earlier = byId.get(session.id)
    if (earlier?.incarnation !== session.incarnation || session.seq >= earlier.seq) byId.set(session.id, session)
  }
  return [...byId.values()].sort((a, b) => b.createdAt - a.createdAt)
}

/** The newest sessions of the store, and any other that has changed or been asked for since. */
export function createCatalog() {
  const listing = createAtom<Listing>({ connection: { status: 'connecting' } })
  const update = (change: Partial<Listing>) => listing.set({ ...listing.get(), ...change })

  const start = () =>
    follow({
      url: () => urlOf('changes'),
      onFrames(frames) {
        for (const { type, data } of frames) {
          const { sessions, next } = data as SessionPage
          update(type === 'page' ? { sessions, next } : { sessions: merge(listing.get().sessions, sessions) })
        }
      },
      onConnection: (connection) => update({ connection }),
    })

  async function loadOlder() {
    const { sessions, next } = await getJson<SessionPage>(urlOf('sessions', { after: listing.get().next, limit: 500 }))
    update({ sessions: merge(listing.get().sessions, sessions), next })
  }

  return { listing, start, loadOlder }
}
