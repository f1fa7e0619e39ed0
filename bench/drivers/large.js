// One store's part of bench/large.js.
import { randomBytes } from 'node:crypto'
import { createRig, defineLoop, openStore, readEvents } from 'belay'
import { scratch } from '../../test/support/files.js'
import { startNats } from '../../test/support/nats.js'
import { timed } from './harness.js'

const [kind, outputBytes] = [process.argv[2], Number(process.argv[3])]
const server = kind === 'nats' ? await startNats() : undefined
const store = await openStore(server?.url ?? scratch())
const loop = defineLoop({
  name: 'large',
  async turn(turn, prints) {
    if (prints) await turn.exec('sh', ['-c', `seq 1 1000000000 | head -c ${outputBytes}`])
    else await turn.step('large', () => randomBytes(50e6))
  },
})
const session = await createRig({ store, loop }).newSession()

const printMs = await timed(() => session.send(true))
let journaled = 0
const readBackMs = await timed(async () => {
  for await (const event of readEvents(store, session.id))
    if (event.type === 'turn.emitted') journaled += event.data.length
})
if (journaled !== outputBytes) throw new Error(`${journaled} of ${outputBytes} bytes were journaled.`)
const peakMiB = process.resourceUsage().maxRSS / 1024
console.log(
  JSON.stringify({ outputBytes, printMs, readBackMs, peakMiB, value50MBMs: await timed(() => session.send(false)) }),
)
await store.close()
await server?.kill()
