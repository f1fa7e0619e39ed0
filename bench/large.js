// Very large trees, files and output: the time, and the most memory that the process held.
import { execFileSync } from 'node:child_process'
import { join } from 'node:path'
import { newStore } from './drivers/file-tools.js'
import { inScratch } from './trees.js'

/** Each also at a tenth of its size, to show that time is in proportion. */
const JOBS = {
  '20,000 files': ['large-tree', 'files', 2e4],
  '200,000 files': ['large-tree', 'files', 2e5],
  '300 MB file': ['large-tree', 'bytes', 3e8],
  '3 GB file': ['large-tree', 'bytes', 3e9],
  '200 MB of output': ['large-output', 2e8],
  '2 GB of output': ['large-output', 2e9],
}

export async function run({ quick }) {
  const results = { sqlite: {}, nats: {} }
  for (const kind of Object.keys(results)) {
    for (const [name, [driver, ...job]] of Object.entries(JOBS).filter((_, index) => !quick || index % 2 === 0)) {
      results[kind][name] = await inScratch(async (home) => {
        const { location, stop } = await newStore(kind, home)
        const script = join(import.meta.dirname, `drivers/${driver}.js`)
        try {
          return JSON.parse(execFileSync(process.execPath, [script, ...job, location, home]))
        } finally {
          await stop()
        }
      })
    }
  }
  return results
}
