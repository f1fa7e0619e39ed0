// A worker that also takes inputs, as one behind a load balancer does: here from its parent, through its own handles.
import { once } from 'node:events'
import { createRig, createSupervisor, openStore } from 'belay'
import { systemProcesses } from '#internal'
import { withRetry } from '../support/async.js'
import { isFull } from './ballast.js'
import loop, { nameOf } from './ledger.js'

const { location, lease, dir } = JSON.parse(process.argv[2])
const onWarning = ({ message }) => process.send({ warning: message })
const store = await withRetry(() => openStore(location, { lease, onWarning }))
const rig = createRig({ store, loop, workspace: { placement: 'per-session', dir } })
const onFault = ({ id, error }) => process.send({ fault: `${id}: ${error.message}` })
// In a rollback, only a turn that is awake gets finished. So version 2 lets no session sleep in the middle of one.
const idleAfter = loop.version === 1 ? 500 : 10_000
const supervisor = await createSupervisor(rig, { idleAfter, maxFolders: 4, onFault })

const requests = new Set()
function serve({ call, id, input, key }) {
  const request = supervisor
    .get(id)
    .submit(input, { key })
    .then(
      ({ turnId }) => process.send({ call, turnId }),
      (error) => process.send({ call, error: isFull(error) ? undefined : error.stack }),
    )
    .finally(() => requests.delete(request))
  requests.add(request)
}
process.on('message', serve)
process.on('disconnect', () => process.exit(1))
process.send({ name: nameOf(systemProcesses.self) })

await once(process, 'SIGTERM')
process.off('message', serve)
await Promise.all([supervisor.stop(), ...requests])
await store.close()
process.exit(0)
