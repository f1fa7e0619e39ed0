// A command that prints very much, then a step that returns 50 MB: node large-output.js BYTES STORE
import { randomBytes } from 'node:crypto'
import { createRig, defineLoop, openStore, readEvents } from 'belay'
import { timed } from './harness.js'

const outputBytes = Number(process.argv[2])
const store = await openStore(process.argv[3])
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
console.log(JSON.stringify({ printMs, readBackMs, peakMiB, value50MBMs: await timed(() => session.send(false)) }))
await store.close()
