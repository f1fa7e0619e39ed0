// What the stores and the disk allow with no sessions and no snapshots above them: the floors under the other figures.
import { execFileSync } from 'node:child_process'
import { randomBytes, randomUUID } from 'node:crypto'
import { join } from 'node:path'
import { openStore } from 'belay'
import { newStore } from './drivers/file-tools.js'
import { load, STEPS, timed } from './drivers/harness.js'
import { median } from './report.js'
import { inScratch, TREES } from './trees.js'

const BATCH = randomBytes(280)

async function bareStore(kind, home) {
  const { location, stop } = await newStore(kind, home)
  const store = await openStore(location)
  const lasts = new Map()
  async function append(id, times) {
    for (let time = 0; time < times; time++) {
      const seq = (lasts.get(id) ?? 0) + 1
      lasts.set(id, seq)
      if (!(await store.logs.append(id, { first: seq, last: seq, incarnation: 1, bytes: BATCH })))
        throw new Error('An append lost.')
    }
  }
  const start = () => append(randomUUID(), 1)
  const turn = (lane) => append(`lane${lane}`, 4)
  await load({ lanes: 16, seconds: 1 }, turn)
  const figures = {
    'One append, p50 ms': (await load({ count: 300 }, start)).p50,
    'First appends/s, 64 at once': (await load({ lanes: 64, count: 4000 }, start)).perSecond,
    'Four appends, p50 ms': (await load({ count: 300 }, turn)).p50,
    'Fours of appends/s, 64 at once': (await load({ lanes: 64, seconds: 3 }, turn)).perSecond,
  }
  await append('long', STEPS)
  const read = `const store = await (await import('belay')).openStore(process.argv[1])
    for await (const _ of store.logs.read('long', 0)); process.exit()`
  const reads = []
  for (let round = 0; round < 3; round++) {
    const args = ['--input-type=module', '-e', read, location]
    reads.push(await timed(() => execFileSync(process.execPath, args, { cwd: import.meta.dirname })))
  }
  await store.close()
  await stop()
  return { ...figures, 'A new process reads 10,000 batches, ms': median(reads) }
}

async function copy(tree) {
  const times = []
  for (let round = 0; round < 3; round++) {
    execFileSync('sync')
    times.push(await inScratch((home) => timed(() => execFileSync('cp', ['-a', tree, join(home, 'copy')]))))
  }
  return median(times)
}

export async function run() {
  const result = {
    'cp -a, small tree, ms': await copy(TREES.small()),
    'cp -a, large tree, ms': await copy(TREES.large()),
  }
  for (const kind of ['sqlite', 'nats']) result[kind] = await inScratch((home) => bareStore(kind, home))
  return result
}
