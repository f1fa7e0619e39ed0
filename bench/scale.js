// Many sessions, long sessions, subscribers and takeover.
import { rmSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import { openStore, subscribe } from 'belay'
import { scratch } from '../test/support/files.js'
import { startNats } from '../test/support/nats.js'
import { launch } from '../test/support/sessions.js'
import { median } from './report.js'

const FULL = { live: 10_000, stored: 100_000, events: 1_000_000, commits: 2000, takeovers: 3 }
const QUICK = { live: 1000, stored: 5000, events: 50_000, commits: 300, takeovers: 1 }
const SMALL = 1000

/** The monotonic clock is the same in every process of a machine. */
const now = () => Number(process.hrtime.bigint()) / 1e6
const p99 = (values) => values.toSorted((a, b) => a - b)[Math.floor(values.length * 0.99)]
const start = (job, location, size) =>
  launch(new URL('drivers/scale.js', import.meta.url), { job, location, size }, ['--expose-gc'])
const ask = (...what) => start(...what).next()

/** Runs `work` on a new, empty store. */
const STORES = {
  async sqlite(work) {
    const dir = scratch()
    return work(dir).finally(() => rmSync(dir, { recursive: true }))
  },
  async nats(work) {
    const server = await startNats()
    return work(server.url).finally(() => server.kill().then(() => rmSync(server.dir, { recursive: true })))
  },
}

/** The figures of a job in a small store and in a large one, and how many times longer each takes in the large. */
async function smallAndLarge(inStore, prepare, job, size) {
  const measure = (size) => inStore((location) => ask(prepare, location, size).then(() => ask(job, location, size)))
  const [small, large] = [await measure(SMALL), await measure(size)]
  const times = Object.keys(large).filter((name) => name.endsWith('Ms'))
  const compared = times.flatMap((name) => [
    [`${name} at ${SMALL}`, small[name]],
    [name.replace('Ms', 'Ratio'), large[name] / small[name]],
  ])
  return { size, ...large, ...Object.fromEntries(compared) }
}

async function subscriber(location, commits) {
  const store = await openStore(location)
  const written = ask('write', location, commits)
  const arrivals = []
  for await (const { type } of subscribe(store, 'followed')) {
    if (type === 'turn.submitted' && arrivals.push(now()) === commits) break
  }
  await store.close()
  const times = await written
  const since = (moment) => times.map((time, index) => arrivals[index] - time[moment])
  return {
    p50Ms: median(since('committedAt')),
    p99Ms: p99(since('committedAt')),
    fromSubmitP99Ms: p99(since('sentAt')),
  }
}

/** From the harm to an owner until its step runs again in another worker. */
async function takeover(location, harm) {
  const store = await openStore(location)
  const [owner, heir] = [start('supervise', location), start('supervise', location)]
  try {
    await Promise.all([owner.next(), heir.next()])
    owner.send('spawn')
    await owner.next()
    // Anywhere between two heartbeats.
    await sleep(1000 + Math.random() * 1000)
    const harmedAt = now()
    await harm(owner, store)
    return (await heir.next()).stepAt - harmedAt
  } finally {
    await Promise.all([owner.kill(), heir.kill(), store.close()])
  }
}

const PARTS = {
  idle: (inStore, { live }) => inStore((location) => ask('idle', location, live)),
  stored: (inStore, { stored }) => smallAndLarge(inStore, 'fill', 'stored', stored),
  long: (inStore, { events }) => smallAndLarge(inStore, 'grow', 'long', events),
  subscriber: (inStore, { commits }) => inStore((location) => subscriber(location, commits)),
  async takeover(inStore, { takeovers }) {
    async function slowest(harm) {
      const times = []
      while (times.length < takeovers) times.push(await inStore((location) => takeover(location, harm)))
      return Math.max(...times)
    }
    // A frozen worker is known to be gone only by its silence, just as one on another host is.
    return {
      sameHostMs: await slowest((owner) => owner.kill()),
      otherHostMs: await slowest((owner, store) => owner.freeze(store)),
    }
  },
}

/** `only` names parts. */
export async function run({ quick, only: parts = Object.keys(PARTS) }) {
  process.env.BELAY_CACHE = scratch()
  const figures = {}
  for (const part of parts) {
    figures[part] = {}
    for (const kind of Object.keys(STORES)) figures[part][kind] = await PARTS[part](STORES[kind], quick ? QUICK : FULL)
  }
  return figures
}
