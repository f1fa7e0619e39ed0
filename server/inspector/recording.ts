import { createStore } from '@xstate/store'
import { blankState, fold, isAtRest, type SessionEvent, type SessionState } from 'belay/events'
import type { SessionSummary } from 'belay/http'
import { getJson, urlOf } from './api.js'
import { Outline } from './outline.js'
import { type Connection, follow } from './stream.js'

/** The state at any event is the nearest kept one, and up to twice this many events folded onto it. */
const EVENTS_BETWEEN_KEPT = 500
const CRASH_CHECK_MS = 3000

/** One session, as far as it has been received. */
export function createRecording(id: string) {
  const outline = new Outline()
  const store = createStore({
    context: {
      /** Of the session that was opened. Another may have its id by the time of a reconnection. */
      incarnation: 0,
      head: blankState(id),
      kept: [blankState(id)],
      /** How many events were stored when it was opened. */
      expected: Infinity,
      /** The seq at which its owner was last seen to be dead. */
      crashedAt: 0,
      connection: { status: 'connecting' } as Connection,
    },
    on: {
      received(context, { events }: { events: SessionEvent[] }) {
        const head = fold(context.head, events)
        const isDue = head.seq - (context.kept.at(-1)?.seq ?? 0) >= EVENTS_BETWEEN_KEPT
        return { ...context, head, kept: isDue ? [...context.kept, head] : context.kept }
      },
      described: (context, { session }: { session: SessionSummary }) => ({
        ...context,
        incarnation: context.incarnation || session.incarnation,
        expected: Math.min(context.expected, session.seq),
        crashedAt: session.crashed ? session.seq : 0,
      }),
      connectionChanged: (context, { connection }: { connection: Connection }) => ({ ...context, connection }),
    },
  })

  const describe = async () =>
    store.trigger.described({ session: await getJson<SessionSummary>(urlOf(`sessions/${id}`, { brief: true })) })

  /** Follows the session until what it returns is called. */
  function start(): () => void {
    const stop = follow({
      async url() {
        await describe()
        const { incarnation } = store.get().context
        return urlOf(`sessions/${id}/events`, { after: outline.events.length, incarnation, brief: true })
      },
      onFrames(frames) {
        for (let from = 0; from < frames.length; from += EVENTS_BETWEEN_KEPT) {
          const events = frames.slice(from, from + EVENTS_BETWEEN_KEPT).map(({ data }) => data as SessionEvent)
          for (const event of events) outline.add(event)
          store.trigger.received({ events })
        }
      },
      onConnection: (connection) => store.trigger.connectionChanged({ connection }),
    })
    // A crash appends nothing, so a session that has gone quiet is asked about. The stream reports any outage.
    const checking = setInterval(() => {
      const { head, connection } = store.get().context
      const isQuiet = !isAtRest(head) && Date.now() - head.at > CRASH_CHECK_MS
      if (isQuiet && connection.status === 'open' && !document.hidden) describe().catch(() => {})
    }, CRASH_CHECK_MS)
    return () => {
      stop()
      clearInterval(checking)
    }
  }

  function stateAt(seq: number): SessionState {
    const { head, kept } = store.get().context
    const nearest = seq >= head.seq ? head : (kept.findLast((state) => state.seq <= seq) as SessionState)
    return nearest.seq < seq ? fold(nearest, outline.events.slice(nearest.seq, seq)) : nearest
  }

  return { outline, store, start, stateAt }
}
