// A release, as an ordinary XState machine that survives being killed: node examples/machine.js
import { mkdtemp, rm, writeFile } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { createRig, openStore, subscribe } from 'belay'
import { asStep, currentStep, machineLoop, transitionsIn } from 'belay/xstate'
import { assign, fromPromise, setup } from 'xstate'

const stamp = fromPromise(({ input }) => writeFile(join(currentStep().root, 'VERSION'), input.version))
const check = fromPromise(async () => (await currentStep().exec('cat', ['VERSION'])).stdout)

const release = setup({ actors: { stamp: asStep(stamp, { files: ['VERSION'] }), check } }).createMachine({
  id: 'release',
  context: ({ input }) => ({ version: input.version }),
  initial: 'stamping',
  states: {
    stamping: { invoke: { src: 'stamp', input: ({ context }) => context, onDone: 'checking' } },
    checking: {
      invoke: { src: 'check', onDone: { target: 'review', actions: assign({ found: ({ event }) => event.output }) } },
    },
    review: {
      on: { approve: { target: 'soaking', actions: assign({ by: ({ event }) => event.by }) } },
      after: { 86400000: 'done' },
    },
    soaking: { after: { 100: 'done' } },
    done: { type: 'final' },
  },
  output: ({ context }) => (context.by ? `${context.found} released by ${context.by}` : 'Nobody approved it in a day.'),
})

const loop = machineLoop(release)
export default loop

// For: belay crashtest examples/machine.js
export const inputs = [{ version: '1.2.0' }]
export const answer = () => ({ type: 'approve', by: 'ops' })

if (process.argv[1] === import.meta.filename) {
  const dir = await mkdtemp(join(tmpdir(), 'belay-release-'))
  const store = await openStore(join(dir, 'store'))
  const rig = createRig({ store, loop, workspace: { placement: 'per-session', dir: join(dir, 'work') } })
  const session = await rig.newSession()
  const { result } = await session.submit(inputs[0])
  for await (const { state } of transitionsIn(subscribe(store, session.id))) {
    console.log(state)
    if (state === 'review') await loop.tell(session, answer())
    if (state === 'done') break
  }
  console.log(await result)
  await session.shutdown()
  await store.close()
  await rm(dir, { recursive: true })
}
