import { type Context, Hono } from 'hono'
import { Lru } from '../async/lru.js'
import {
  connect,
  type Labels,
  requestSession,
  type SessionHandle,
  withLabels,
  withSeedSnapshot,
  withSessionId,
} from '../index.js'
import { is } from '../options.js'
import { bodyOf, invalid, takes } from './request.js'
import { json } from './responses.js'
import type { Settings } from './settings.js'

const REMEMBERED_REQUESTS = 2000

type Spawn = { loop?: string; id?: string; seed?: string; labels?: Labels }

/** The routes that start and steer sessions. */
export function actingRoutes({ store, supervisor, maxBodyBytes, closing }: Settings) {
  /** Until a requested session has started, only the handle that the request returned can take its inputs. */
  const requested = new Lru<SessionHandle>(REMEMBERED_REQUESTS)

  function handleOf(c: Context): SessionHandle {
    const id = c.req.param('id') as string
    return requested.get(id) ?? (supervisor?.get(id) as SessionHandle | undefined) ?? connect(store, id)
  }

  async function submit(c: Context) {
    const { input, key } = await bodyOf<{ input: unknown; key?: string }>(c, maxBodyBytes, {
      input: is.anything,
      key: is.string,
    })
    return handleOf(c).submit(input, { key })
  }

  return new Hono()
    .post('/sessions/*', takes())
    .post('/sessions', async (c) => {
      const { loop, id, seed, labels } = await bodyOf<Spawn>(c, maxBodyBytes, {
        loop: is.string,
        id: is.string,
        seed: is.string,
        labels: is.anything,
      })
      const options = [
        ...(id === undefined ? [] : [withSessionId(id)]),
        ...(seed === undefined ? [] : [withSeedSnapshot(seed)]),
        ...(labels === undefined ? [] : [withLabels(labels)]),
      ]
      if (loop === undefined) {
        if (!supervisor) throw invalid('This server runs no loop. Give the name of one that a worker runs, as loop.')
        return json({ id: (await supervisor.spawn(...options)).id }, 201)
      }
      const handle = await requestSession(store, loop, ...options)
      requested.set(handle.id, handle)
      return json({ id: handle.id }, 202)
    })
    .post('/sessions/:id/submit', async (c) => json({ turnId: (await submit(c)).turnId }, 202))
    .post('/sessions/:id/send', async (c) => {
      const { turnId, result } = await submit(c)
      // Closing the server ends this wait, but not the turn.
      const output = await closing.until(result)
      if (closing.reason) throw closing.reason
      return json({ turnId, output })
    })
    .post('/sessions/:id/answer', async (c) => {
      const { askId, value } = await bodyOf<{ askId: string; value: unknown }>(c, maxBodyBytes, {
        askId: is.required(is.string),
        value: is.anything,
      })
      await handleOf(c).answer(askId, value)
      return json({})
    })
    .post('/sessions/:id/tell', async (c) => {
      const { name, value, key } = await bodyOf<{ name: string; value: unknown; key?: string }>(c, maxBodyBytes, {
        name: is.required(is.string),
        value: is.anything,
        key: is.string,
      })
      await handleOf(c).tell(name, value, { key })
      return json({})
    })
    .post('/sessions/:id/interrupt', async (c) => {
      const { turnId } = await bodyOf<{ turnId?: string }>(c, maxBodyBytes, { turnId: is.string })
      await handleOf(c).interrupt(turnId)
      return json({})
    })
}
