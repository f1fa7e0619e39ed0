import { type Context, Hono } from 'hono'
import {
  describeSession,
  isSessionId,
  loadState,
  readEvents,
  replay,
  SessionError,
  type SessionEvent,
  type SessionFilter,
} from '../../index.js'
import { toJson } from '../json.js'
import { toBriefJson } from './brief.js'
import { json } from './errors.js'
import { Feeds } from './feeds.js'
import { followList, listPage, summaryOf } from './listing.js'
import { flagIn, invalid, limitIn, numberIn, takes, wholeNumber } from './request.js'
import type { Settings } from './settings.js'
import { eventStream } from './streams.js'

const STATES = ['startingLoop', 'live', 'unwinding', 'stopped', 'failed', 'damaged']
const USUAL_PAGE = 100
const MAX_PAGE_BYTES = 4 * 1024 * 1024

function labelOf(text: string): [string, string] {
  const [, name, value] = /^([^=]+)=(.*)$/s.exec(text) ?? []
  if (name === undefined || value === undefined) throw invalid('Give each label as NAME=VALUE.')
  return [name, value]
}

function filterIn(c: Context) {
  const { state, loop, parent, after } = c.req.query()
  if (state !== undefined && !STATES.includes(state)) throw invalid(`state must be one of ${STATES.join(', ')}.`)
  const labels = Object.fromEntries((c.req.queries('label') ?? []).map(labelOf))
  return { state: state as SessionFilter['state'], loop, parent, after, labels, limit: limitIn(c, USUAL_PAGE) }
}

/** The routes that read sessions. */
export function readingRoutes(settings: Settings) {
  const { store } = settings
  const whole = new Feeds(store, toJson)
  const brief = new Feeds(store, toBriefJson)

  async function checkPlace(id: string, after: number, mayBeAbsent: boolean) {
    const last = isSessionId(id) ? await store.logs.last(id) : undefined
    // The library says best whether an id is malformed or unknown.
    if (last === undefined || (last === 0 && !mayBeAbsent)) await loadState(store, id)
    else if (after > last)
      throw new SessionError('seq_not_found', `Session ${id} ends at ${last}. Read it from the start.`)
  }

  return new Hono()
    .get('/store', () => json({ location: store.location }))
    .get('/sessions', takes('state', 'loop', 'parent', 'label', 'limit', 'after'), async (c) =>
      json(await listPage(store, filterIn(c))),
    )
    .get('/changes', takes('limit'), (c) => {
      const limit = limitIn(c, USUAL_PAGE)
      return eventStream((signal) => followList(store, limit, signal), settings)
    })
    .get('/sessions/:id', takes('brief'), async (c) => {
      const id = c.req.param('id')
      const session = (await describeSession(store, id)) ?? { ...(await loadState(store, id)), crashed: false }
      return json(flagIn(c, 'brief') ? summaryOf(session) : session)
    })
    .get('/sessions/:id/replay', takes('to', 'turns'), async (c) =>
      json(await replay(store, c.req.param('id'), { to: numberIn(c, 'to'), turns: flagIn(c, 'turns') })),
    )
    .get('/sessions/:id/events', takes('after', 'wait', 'brief'), async (c) => {
      const id = c.req.param('id')
      // A client that reconnects repeats its first URL, so the header is the later word.
      const after =
        wholeNumber('Last-Event-ID', c.req.header('last-event-id') || undefined) ?? numberIn(c, 'after') ?? 0
      const feeds = flagIn(c, 'brief') ? brief : whole
      await checkPlace(id, after, flagIn(c, 'wait'))
      return eventStream((signal) => feeds.follow(id, after, signal), settings)
    })
    .get('/sessions/:id/log', takes('limit', 'after'), async (c) => {
      const limit = limitIn(c)
      const events: SessionEvent[] = []
      let bytes = 0
      for await (const event of readEvents(store, c.req.param('id'), { after: numberIn(c, 'after') })) {
        if (events.length === limit || bytes >= MAX_PAGE_BYTES) return json({ events, next: event.seq - 1 })
        events.push(event)
        bytes += toJson(event).length
      }
      return json({ events })
    })
}
