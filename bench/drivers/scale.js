// The parts of scale.js that need a process of their own. Each gets its settings as JSON, and reports back.
import { setTimeout as sleep } from 'node:timers/promises'
import { createRig, createSupervisor, defineLoop, listSessions, openStore, replay, withSessionId } from 'belay'
import { median } from '../report.js'
import { payload } from './harness.js'

const { job, location, size } = JSON.parse(process.argv[2])
const now = () => Number(process.hrtime.bigint()) / 1e6
const SAMPLES = 21
const WARM_UP = 200
const QUIET_MS = 20_000

const loop = defineLoop({
  name: 'scale',
  async turn(turn, steps) {
    if (steps !== 'hang') await Promise.all(Array.from({ length: steps }, () => turn.step('step', payload)))
    else await turn.step('hang', () => new Promise(() => process.send({ stepAt: now() })))
  },
})
const store = await openStore(location)
const rig = createRig({ store, loop })

async function inParallel(count, work) {
  let next = 0
  await Promise.all(
    Array.from({ length: 64 }, async () => {
      while (next < count) await work(next++)
    }),
  )
}

/** The median time of `work`. What it resolves to is given to `after`, which is not timed. */
async function medianMs(work, after = async () => {}) {
  const times = []
  for (let sample = 0; sample < SAMPLES; sample++) {
    const began = now()
    const result = await work(sample)
    times.push(now() - began)
    await after(result)
  }
  return median(times)
}

function memory() {
  for (let pass = 0; pass < 3; pass++) globalThis.gc()
  const { heapUsed, external, rss } = process.memoryUsage()
  return { heap: heapUsed + external, rss }
}

const jobs = {
  /** Each session has had a turn, so that it holds all that a used one does. */
  async idle() {
    const supervisor = await createSupervisor(rig, { idleAfter: 3_600_000, maxLive: Infinity })
    const use = async () => (await supervisor.spawn()).send(1)
    await inParallel(WARM_UP, use)
    const before = memory()
    await inParallel(size, use)
    const each = (kind) => (memory()[kind] - before[kind]) / size / 1000
    const [heapKB, residentAtOnceKB] = [each('heap'), each('rss')]
    // V8 gives back the pages that making the sessions churned through once a process has been quiet for 8 s.
    await sleep(QUIET_MS)
    const residentKB = each('rss')
    const live = supervisor.stats().idle - WARM_UP
    const began = now()
    await supervisor.stop()
    return { live, heapKB, residentAtOnceKB, residentKB, stopMs: now() - began }
  },

  fill: () => inParallel(size, async (n) => (await rig.newSession(withSessionId(`${n}-stored`))).shutdown()),

  async stored() {
    const startMs = await medianMs(
      async () => {
        const fresh = await openStore(location)
        await createSupervisor(createRig({ store: fresh, loop }))
        return fresh
      },
      (fresh) => fresh.close(),
    )
    const pageMs = await medianMs(async () => {
      for await (const _ of listSessions(store, { limit: 50 }));
    })
    const supervisor = await createSupervisor(rig)
    const wakeMs = await medianMs((sample) => supervisor.get(`${Math.floor((sample * size) / SAMPLES)}-stored`).send(1))
    return { startMs, pageMs, wakeMs }
  },

  /** Turns of ten steps side by side, which makes about eleven events an append. */
  async grow() {
    const session = await rig.newSession(withSessionId('long'))
    while (session.view.get().context.seq < size) await Promise.all(Array.from({ length: 10 }, () => session.send(10)))
  },

  async long() {
    const resumeMs = await medianMs(
      () => rig.resumeSession('long'),
      (session) => session.shutdown(),
    )
    const began = now()
    const { seq } = await replay(store, 'long')
    return { resumeMs, eventsPerSecond: (seq * 1000) / (now() - began) }
  },

  /** For each input, when it was given and when it was known to be durable. */
  async write() {
    const session = await rig.newSession(withSessionId('followed'))
    const times = []
    while (times.length < size) {
      await sleep(5)
      const sentAt = now()
      await session.submit(0)
      times.push({ sentAt, committedAt: now() })
    }
    return times
  },

  async supervise() {
    const supervisor = await createSupervisor(rig)
    process.on('message', () => void supervisor.spawn().then((session) => session.submit('hang')))
    process.send({})
    await new Promise(() => {})
  },
}

process.on('disconnect', () => process.exit(1))
const result = await jobs[job]()
await store.close()
process.send(result ?? {}, () => process.exit(0))
