// A real process that runs a machine, for a test to kill. It reports when the promise runs, and the machine's output.
import { createRig, openStore, withSessionId } from 'belay'
import { machineLoop } from 'belay/xstate'
import { assign, createMachine, fromPromise } from 'xstate'

const { location, delay } = JSON.parse(process.argv[2])
const src = fromPromise(async () => (process.send('invoked'), process.pid))
const machine = createMachine({
  context: {},
  initial: 'working',
  states: {
    working: { invoke: { src, onDone: { target: 'waiting', actions: assign({ pid: ({ event }) => event.output }) } } },
    waiting: { after: { [delay]: 'done' } },
    done: { type: 'final' },
  },
  output: ({ context }) => context.pid,
})

const store = await openStore(location)
const rig = createRig({ store, loop: machineLoop(machine) })
const session = await rig.resumeSession('s').catch(() => rig.newSession(withSessionId('s')))
process.send({ pid: await session.send(undefined, { key: 'k' }), at: Date.now() })
await store.close()
process.disconnect()
