// Times starts and three-step turns one at a time. bench/durability.js runs it, and its server, with slow fsyncs.
import { createRig, defineLoop, openStore } from 'belay'
import { scratch } from '../../test/support/files.js'
import { startNats } from '../../test/support/nats.js'
import { payload, timed } from './harness.js'

const server = process.argv[2] === 'nats' ? await startNats() : undefined
const store = await openStore(server?.url ?? scratch())
const step = (turn) => turn.step('step', payload)
const loop = defineLoop({
  name: 'slowed',
  turn: async (turn) => [await step(turn), await step(turn), await step(turn)],
})
const rig = createRig({ store, loop })

const [starts, turns] = [[], []]
for (let round = 0; round < 20; round++) {
  let session
  starts.push(await timed(async () => (session = await rig.newSession())))
  await session.send(payload())
  turns.push(await timed(() => session.send(payload())))
}
console.log(JSON.stringify({ fastestStartMs: Math.min(...starts), fastestTurnMs: Math.min(...turns) }))
await store.close()
await server?.kill()
