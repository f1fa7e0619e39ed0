// Each route on both stores, the inspector on a long session, and many event streams on a busy one.
import { execFileSync } from 'node:child_process'
import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { appendFile } from 'node:fs/promises'
import { get } from 'node:http'
import { join } from 'node:path'
import { createRig, defineLoop, openStore, snapshot } from 'belay'
import { startServer, TOKEN, take } from '../test/http/support.js'
import { launchBrowser } from '../test/support/browser.js'
import { scratch } from '../test/support/files.js'
import { startNats } from '../test/support/nats.js'
import { timed } from './drivers/harness.js'
import { median } from './report.js'
import { TREES } from './trees.js'

const percentile = (values, share) => values.toSorted((a, b) => a - b)[Math.floor(values.length * share)]
const memoryOf = ({ child }) => execFileSync('ps', ['-o', 'rss=', '-p', child.pid]).toString() / 1024

/** `belay serve` also loads this file as its module, so the busy session runs in the server's own process. */
const loop = defineLoop({
  name: 'bench',
  async turn(turn, steps) {
    if (steps === 'edit') return turn.step('edit', () => appendFile(join(turn.root, 'README.md'), `${turn.id}\n`))
    for (let n = 0; n < steps; n++) await turn.step(`step ${n}`, () => randomBytes(100).toString('hex'))
    turn.remember({ role: 'assistant', content: 'All steps ran.' })
  },
})
export default loop

/** Medians of milliseconds for whole requests, on a store of 5 x `turns` sessions, one of which has made `turns` edits. */
async function timeRoutes(location, turns, times) {
  const store = await openStore(location)
  const seed = await snapshot(store, TREES.small())
  const rig = createRig({ store, loop })
  for (let n = 1; n < 5 * turns; n++) await (await rig.newSession()).shutdown()
  await store.close()

  const { api, stop } = await startServer(location, [import.meta.filename])
  try {
    const { id } = await api.json('sessions', { seed })
    const edit = () => api.json(`sessions/${id}/send`, { input: 'edit' })
    for (let n = 0; n < turns; n++) await edit()
    const { seq } = await api.json(`sessions/${id}?brief`)
    async function events() {
      const frames = await api.frames(`sessions/${id}/events`)
      await take(frames, (frame) => frame.id === `${seq}`)
      await frames.return()
    }
    const routes = {
      list: () => api.json('sessions'),
      state: () => api.json(`sessions/${id}`),
      replay: () => api.json(`sessions/${id}/replay?turns`),
      diff: () => api.json(`diff?from=${id}@1&to=${id}`),
      file: async () => (await api(`file?at=${id}&path=README.md`)).arrayBuffer(),
      'file at a seq': async () => (await api(`file?at=${id}@${seq - 1}&path=README.md`)).arrayBuffer(),
      blame: () => api.json(`sessions/${id}/blame?path=README.md`),
      events,
      send: edit,
      spawn: () => api.json('sessions', {}),
    }
    const row = {}
    for (const [name, request] of Object.entries(routes)) {
      const took = []
      while (took.length < times) took.push(await timed(request))
      row[name] = median(took)
    }
    return row
  } finally {
    await stop()
  }
}

async function allRoutes(rounds) {
  const server = await startNats()
  const rows = {}
  for (const kind of ['sqlite', 'nats']) {
    for (const turns of [20, 200]) {
      const location = kind === 'nats' ? `${server.url}?namespace=n${turns}` : scratch()
      rows[`${kind}, ${turns} turns, ${5 * turns} sessions`] = await timeRoutes(location, turns, 4 * rounds + 1)
    }
  }
  await server.kill()
  return rows
}

/** Runs in the page: for each jump of the scrubber, the time until the page is laid out anew. */
async function scrub(jumps) {
  const slider = document.querySelector('input[type=range]')
  const times = []
  for (let n = 1; n <= jumps; n++) {
    await new Promise(requestAnimationFrame)
    const began = performance.now()
    const seq = 1 + ((n * 61_803) % Number(slider.max))
    slider.value = seq
    slider.dispatchEvent(new Event('input', { bubbles: true }))
    await scheduler.postTask(() => {}, { priority: 'user-blocking' })
    document.body.getBoundingClientRect()
    if (!slider.ariaValueText.startsWith(`${seq} of`)) throw new Error(`The page is not at event ${seq}.`)
    times.push(performance.now() - began)
  }
  return times
}

async function longSession(events, rounds) {
  const store = await openStore(join(scratch(), 'store'))
  const session = await createRig({ store, loop }).newSession()
  while (session.view.get().context.seq < events) await session.send(10)
  await session.shutdown()
  const last = await store.logs.last(session.id)
  await store.close()

  const [server, browser] = await Promise.all([startServer(store.location), launchBrowser()])
  try {
    const opens = []
    let page
    for (let round = 0; round < rounds; round++) {
      await page?.close()
      page = await browser.newPage()
      await page.goto(`${server.url}#token=${TOKEN}`)
      await page.getByRole('table').waitFor()
      const open = async (id) => {
        const began = performance.now()
        location.hash = `/sessions/${id}`
        while (!document.querySelector('input[type=range]')) await new Promise(requestAnimationFrame)
        return performance.now() - began
      }
      opens.push(await page.evaluate(open, session.id))
    }
    await page.locator(`[aria-valuetext^="${last} of ${last}"]`).waitFor()
    const times = await page.evaluate(scrub, 200)
    return {
      events: last,
      'first open, ms': opens[0],
      'open p50, ms': median(opens),
      'scrub p50, ms': median(times),
      'scrub p99, ms': percentile(times, 0.99),
    }
  } finally {
    await Promise.all([browser.close(), server.stop()])
  }
}

/** Resolves once connected. `done` rejects at any event that is not the next one. */
async function follow(url, delays) {
  const [response] = await once(get(url, { agent: false, headers: { authorization: `Bearer ${TOKEN}` } }), 'response')
  async function read() {
    let [seq, rest] = [0, '']
    for await (const piece of response.setEncoding('latin1')) {
      const frames = (rest + piece).split('\n\n')
      rest = frames.pop()
      const events = frames.filter((frame) => frame !== ':')
      for (const frame of events)
        if (Number.parseInt(frame.slice(4, 16), 10) !== ++seq) throw new Error(`A gap at ${seq}.`)
      // The first of a piece has waited longest.
      if (events[0] && seq > 3) delays.push(Date.now() - events[0].match(/"at":(\d+)/)[1])
      if (events.at(-1)?.includes('"turn.completed"')) return seq
    }
    throw new Error(`A stream ended at ${seq}.`)
  }
  return { done: read() }
}

async function busySession(clients, steps) {
  const server = await startServer(join(scratch(), 'store'), [import.meta.filename, '--no-files'])
  try {
    const { id } = await server.api.json('sessions', {})
    const followers = []
    const delays = []
    while (followers.length < clients) followers.push(await follow(`${server.url}api/sessions/${id}/events`, delays))
    const began = performance.now()
    await server.api.json(`sessions/${id}/submit`, { input: steps })
    const seen = await Promise.all(followers.map(({ done }) => done))
    const perSecond = (1000 * seen[0]) / (performance.now() - began)
    const { seq } = await server.api.json(`sessions/${id}?brief`)
    return {
      events: seq,
      'clients that had every event': seen.filter((last) => last === seq).length,
      'events/s to each': perSecond,
      'delay p50, ms': median(delays),
      'delay p99, ms': percentile(delays, 0.99),
      'server memory, MiB': memoryOf(server),
    }
  } finally {
    await server.stop()
  }
}

export async function run({ quick = false, rounds = 3, only } = {}) {
  process.env.BELAY_CACHE = scratch()
  const steps = quick ? 500 : 5000
  const parts = {
    routes: () => allRoutes(rounds),
    inspector: async () => ({ sqlite: await longSession(quick ? 10_000 : 100_000, rounds) }),
    streams: async () => ({ '1 client': await busySession(1, steps), '1,000 clients': await busySession(1000, steps) }),
  }
  const result = {}
  for (const [name, measure] of Object.entries(parts)) if (!only || only.includes(name)) result[name] = await measure()
  return result
}
