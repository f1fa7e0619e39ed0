import { type Context, Hono } from 'hono'
import { Lru } from '../async/lru.js'
import {
  describeSession,
  isSessionId,
  loadState,
  readEvents,
  replay,
  SessionError,
  type SessionEvent,
  type SessionFilter,
} from '../index.js'
import { toBriefJson } from './brief.js'
import { Feeds } from './feeds.js'
import { endOf, type Identity, incarnationOf } from './incarnations.js'
import { toJson } from './json.js'
import { followList, listPage, summaryOf } from './listing.js'
import { flagIn, invalid, limitIn, numberIn, takes, wholeNumber } from './request.js'
import { eventStream, json } from './responses.js'
import type { Settings } from './settings.js'

const STATES = ['startingLoop', 'live', 'unwinding', 'stopped', 'failed', 'damaged']
const DEFAULT_LIMIT = 100
const MAX_PAGE_BYTES = 4 * 1024 * 1024
const REMEMBERED_IDS = 20_000

function labelOf(text: string): [string, string] {
  const [, name, value] = /^([^=]+)=(.*)$/s.exec(text) ?? []
  if (name === undefined || value === undefined) throw invalid('Give each label as NAME=VALUE.')
  return [name, value]
}

function filterIn(c: Context) {
  const { state, loop, parent, after } = c.req.query()
  if (state !== undefined && !STATES.includes(state)) throw invalid(`state must be one of ${STATES.join(', ')}.`)
  const labels = Object.fromEntries((c.req.queries('label') ?? []).map(labelOf))
  return { state: state as SessionFilter['state'], loop, parent, after, labels, limit: limitIn(c, DEFAULT_LIMIT) }
}

/** Where a stream starts. A client that reconnects repeats its first URL, so the header wins over the query. */
function positionIn(c: Context) {
  const header = c.req.header('last-event-id')
  const [name, text] = header ? ['Last-Event-ID', header] : ['after', c.req.query('after') ?? '0']
  const [, seq = text, incarnation] = /^(\d+)\.(\d+)$/.exec(text) ?? []
  return {
    after: wholeNumber(name, seq) ?? 0,
    incarnation: wholeNumber(name, incarnation) ?? numberIn(c, 'incarnation'),
  }
}

async function logPage(stored: AsyncIterable<SessionEvent>, limit: number) {
  const events: SessionEvent[] = []
  let bytes = 0
  for await (const event of stored) {
    if (events.length === limit || bytes >= MAX_PAGE_BYTES) return { events, next: event.seq - 1 }
    events.push(event)
    bytes += toJson(event).length
  }
  return { events }
}

/** The routes that read sessions. */
export function readingRoutes(settings: Settings) {
  const { store } = settings
  const whole = new Feeds(store, toJson)
  const brief = new Feeds(store, toBriefJson)
  /** The first incarnation that was streamed under each id, for clients that come back with only a seq. */
  const firstStreamed = new Lru<number>(REMEMBERED_IDS)

  /** The session that a request means: the incarnation that it names, or else the one that has the id now. */
  async function sessionIn(c: Context, named: number | undefined, mayBeAbsent = false): Promise<Identity> {
    const id = c.req.param('id') as string
    const incarnation = isSessionId(id) ? named || (await incarnationOf(store, id)) : undefined
    if (incarnation || (incarnation === 0 && mayBeAbsent)) return { id, incarnation }
    // This throws the right error for an id that is malformed or unknown.
    return loadState(store, id)
  }

  return new Hono()
    .get('/store', takes(), () => json({ location: store.location }))
    .get('/sessions', takes('state', 'loop', 'parent', 'label...', 'limit', 'after'), async (c) =>
      json(await listPage(store, filterIn(c))),
    )
    .get('/changes', takes('limit'), (c) => {
      const limit = limitIn(c, DEFAULT_LIMIT)
      return eventStream((signal) => followList(store, limit, signal), settings)
    })
    .get('/sessions/:id', takes('brief'), async (c) => {
      const id = c.req.param('id')
      const session = (await describeSession(store, id)) ?? {
        ...(await loadState(store, id)),
        crashed: false,
        mail: { inputs: 0, others: 0 },
      }
      return json(flagIn(c, 'brief') ? summaryOf(session) : session)
    })
    .get('/sessions/:id/replay', takes('to', 'turns'), async (c) =>
      json(await replay(store, c.req.param('id'), { to: numberIn(c, 'to'), turns: flagIn(c, 'turns') })),
    )
    .get('/sessions/:id/events', takes('after', 'incarnation', 'wait', 'brief'), async (c) => {
      const { after, incarnation } = positionIn(c)
      const feeds = flagIn(c, 'brief') ? brief : whole
      const session = await sessionIn(c, incarnation, flagIn(c, 'wait'))
      const first = firstStreamed.get(session.id)
      if (!first) firstStreamed.set(session.id, session.incarnation)
      else if (first !== session.incarnation && after > 0 && !incarnation) {
        const advice = 'Give the incarnation that the seq is of, or read it from the start.'
        throw new SessionError('session_not_found', `More than one session has had the id ${session.id}. ${advice}`)
      }
      const last = session.incarnation && (await endOf(store, session))
      if (after > last)
        throw new SessionError('seq_not_found', `Session ${session.id} ends at ${last}. Read it from the start.`)
      return eventStream((signal) => feeds.follow(session, after, signal), settings)
    })
    .get('/sessions/:id/log', takes('limit', 'after', 'incarnation'), async (c) => {
      const session = await sessionIn(c, numberIn(c, 'incarnation'))
      const page = await logPage(readEvents(store, session.id, { after: numberIn(c, 'after') }), limitIn(c))
      await endOf(store, session)
      return json(page)
    })
}
