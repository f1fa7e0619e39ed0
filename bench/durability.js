// Shows that no speed comes from skipping an fsync: with a delay added to each by strace, a turn waits for all four.
import { execFileSync, spawnSync } from 'node:child_process'
import { join } from 'node:path'
import { natsServerPath } from '../test/support/nats.js'

const DELAY_MS = 20
const CALLS = 'fsync,fdatasync'
const SLOWED = [
  '-f',
  '-qq',
  '--seccomp-bpf',
  '-o',
  '/dev/null',
  '-e',
  `trace=${CALLS}`,
  '-e',
  `inject=${CALLS}:delay_exit=${DELAY_MS * 1000}`,
]

export function run() {
  if (spawnSync('strace', [...SLOWED, 'true']).status !== 0) return { notRun: 'it needs strace' }
  const slowed = (kind) =>
    JSON.parse(
      execFileSync('strace', [...SLOWED, process.execPath, join(import.meta.dirname, 'drivers/slowed.js'), kind], {
        env: { ...process.env, NATS_SERVER: natsServerPath() },
      }),
    )
  const result = { addedToEachFsyncMs: DELAY_MS, sqlite: slowed('sqlite'), nats: slowed('nats') }
  for (const { fastestTurnMs } of [result.sqlite, result.nats]) {
    if (fastestTurnMs < 4 * DELAY_MS) throw new Error(`A turn took ${fastestTurnMs} ms, so it skipped an fsync.`)
  }
  return result
}
