// A worker that also takes inputs, as one behind a load balancer does: here from its parent, through its own handles.
import { once } from 'node:events'
import { createRig, createSupervisor, openStore } from 'belay'
import { systemProcesses } from '../../dist/processes.js'
import { patiently } from '../support/async.js'
import loop, { nameOf } from './ledger.js'

const { location, lease, dir } = JSON.parse(process.argv[2])
const store = await patiently(() => openStore(location, { lease }))
const rig = createRig({ store, loop, workspace: { placement: 'per-session', dir } })
const onFault = ({ id, error }) => process.send({ fault: `${id}: ${error.message}` })
const supervisor = await createSupervisor(rig, { idleAfter: 500, maxFolders: 4, onFault })

process.on('message', ({ call, id, input, key }) => {
  supervisor
    .get(id)
    .submit(input, { key })
    .then(
      ({ turnId }) => process.send({ call, turnId }),
      (error) => process.send({ call, error: error.message }),
    )
})
process.on('disconnect', () => process.exit(1))
process.send({ name: nameOf(systemProcesses.self) })

await once(process, 'SIGTERM')
await supervisor.stop()
await store.close()
process.exit(0)
