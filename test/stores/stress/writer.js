// Runs turns on the store in argv until it is killed, and prints each one that is acknowledged.
import { writeSync } from 'node:fs'
import { open } from 'node:fs/promises'
import { join } from 'node:path'
import { createRig, defineLoop, openStore } from 'belay'
import { withRetry } from '../../support/async.js'

const [dir] = process.argv.slice(2)
const loop = defineLoop({
  name: 'stress',
  turn: (turn, n) => turn.step('fill', () => 'x'.repeat(n % 10 === 0 ? 20_000 : 200), { files: false }).then(() => n),
})

// Node closes these on other threads, so SQLite loses its locks in the middle of reads, commits and checkpoints.
async function keepReading(name) {
  for (;;) {
    try {
      const file = await open(join(dir, name))
      await file.read()
      await file.close()
    } catch (error) {
      if (error.code !== 'ENOENT') throw error
    }
  }
}
for (const name of ['belay.db', 'belay.db-wal', 'belay.db-shm', 'belay.db-shm']) void keepReading(name)

process.stdin.on('end', () => process.exit()).resume()

for (;;) {
  const store = await withRetry(() => openStore(dir))
  const session = await createRig({ store, loop }).newSession()
  for (let n = 1; n <= 50; n++) writeSync(1, `${session.id} ${Number(await session.send(n))}\n`)
  if (Math.random() < 0.1) await withRetry(() => store.compact())
  await store.close()
}
