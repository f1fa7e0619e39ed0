// One large job in a process of its own, so that its peak memory is its own. Prints its figures as JSON.
import { execFile } from 'node:child_process'
import { createCipheriv } from 'node:crypto'
import * as fs from 'node:fs'
import { join } from 'node:path'
import { monitorEventLoopDelay } from 'node:perf_hooks'
import { promisify } from 'node:util'
import { openFolder, openStore } from '#internal'

const [shape, size, location, home] = process.argv.slice(2)
const dir = join(home, 'tree')
const noise = createCipheriv('aes-128-ctr', Buffer.alloc(16), Buffer.alloc(16))

/** Each writes a tree, and returns a way to make one small edit in it. */
const shapes = {
  files(count) {
    for (let i = 0; i < count; i++) {
      const folder = join(dir, `${Math.floor(i / 2000)}`, `${Math.floor(i / 20)}`)
      if (i % 20 === 0) fs.mkdirSync(folder, { recursive: true })
      fs.writeFileSync(join(folder, `${i}.txt`), noise.update(Buffer.alloc(500)).toString('hex'))
    }
    return () => fs.appendFileSync(join(dir, '0/0/0.txt'), '\n')
  },
  bytes(count) {
    fs.mkdirSync(dir)
    const file = fs.openSync(join(dir, 'large'), 'w')
    for (let at = 0; at < count; at += 1e5) fs.writeSync(file, noise.update(Buffer.alloc(1e5)))
    return () => fs.writeSync(file, Buffer.alloc(100), 0, 100, count / 2)
  },
}

const edit = shapes[shape](Number(size))
const store = await openStore(location)
const figures = {}
const delay = monitorEventLoopDelay({ resolution: 1 })

async function stored() {
  let bytes = 0
  for await (const { size } of store.blobs.list('packs/')) bytes += size
  for await (const { value } of store.records.list('packs/')) bytes += value.length
  return bytes
}

async function time(name, work) {
  // Otherwise it shares the disk with the write-back of what came before.
  await promisify(execFile)('sync')
  const began = performance.now()
  const result = await work()
  figures[name] = performance.now() - began
  return result
}

const source = openFolder(store, dir)
delay.enable()
await time('captureMs', () => source.capture())
delay.disable()
figures.capturePeakMiB = process.resourceUsage().maxRSS / 1024
const before = await stored()
edit()
const ref = await time('checkpointMs', () => source.capture())
figures.checkpointBytes = (await stored()) - before
await source.close()
await time('seedMs', () => openFolder(store, join(home, 'seeded')).seed(ref))
await store.close()

figures.loopDelayP99Ms = delay.percentile(99) / 1e6
figures.peakMiB = process.resourceUsage().maxRSS / 1024
console.log(JSON.stringify(figures))
