import { createStore } from '@xstate/store'
import type { SessionPage, SessionSummary } from 'belay/http'
import { getJson, urlOf } from '../api.js'
import { type Connection, follow } from '../stream.js'

/** Newest first, with the later word on each. */
function merge(known: readonly SessionSummary[], heard: readonly SessionSummary[]) {
  const byId = new Map(known.map((session) => [session.id, session]))
  for (const session of heard) {
    const earlier = byId.get(session.id)
    if (earlier?.incarnation !== session.incarnation || session.seq >= earlier.seq) byId.set(session.id, session)
  }
  return [...byId.values()].sort((a, b) => b.createdAt - a.createdAt)
}

/** The newest sessions of the store, and any other that has changed or been asked for since. */
export function createCatalog() {
  const store = createStore({
    context: {
      sessions: undefined as SessionSummary[] | undefined,
      next: undefined as string | undefined,
      connection: { status: 'connecting' } as Connection,
    },
    on: {
      listed: (context, { sessions, next }: SessionPage) => ({ ...context, sessions, next }),
      extended: (context, { sessions, next }: SessionPage) => ({
        ...context,
        sessions: merge(context.sessions ?? [], sessions),
        next,
      }),
      changed: (context, { sessions }: SessionPage) => ({
        ...context,
        sessions: merge(context.sessions ?? [], sessions),
      }),
      connectionChanged: (context, { connection }: { connection: Connection }) => ({ ...context, connection }),
    },
  })

  const start = () =>
    follow({
      url: () => urlOf('changes'),
      onFrames(frames) {
        for (const { type, data } of frames) store.trigger[type === 'page' ? 'listed' : 'changed'](data as SessionPage)
      },
      onConnection: (connection) => store.trigger.connectionChanged({ connection }),
    })

  const loadOlder = async () =>
    store.trigger.extended(
      await getJson<SessionPage>(urlOf('sessions', { after: store.get().context.next, limit: 500 })),
    )

  return { store, start, loadOlder }
}
