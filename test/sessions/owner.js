// A real process that owns a session, for tests to kill or freeze. It reports each turn's end, or why there was none.
import { createRig, openStore, withSeedSnapshot, withSessionId } from 'belay'
import { shellLoop } from 'belay/shell'
import { systemProcesses } from '#internal'

const {
  location,
  workspace,
  seed,
  script,
  lease,
  dieWhileSeeding,
  self,
  locksFolders = true,
} = JSON.parse(process.argv[2])
// With `self`, it passes for a process of another container or machine.
const processes = self && { ...systemProcesses, self: { ...systemProcesses.self, ...self }, locksFolders }
const store = await openStore(location, { lease, processes })
const inspect = ({ snapshot }) =>
  dieWhileSeeding && snapshot?.value === 'checkpointing' && process.kill(process.pid, 'SIGKILL')
const rig = createRig({ store, loop: shellLoop, workspace, inspect })
const session = await rig.newSession(withSessionId('s'), ...(seed ? [withSeedSnapshot(seed)] : []))
process.send({ root: session.root })
process.send(await session.send(script, { key: 'k' }).catch(({ kind }) => ({ kind })))
await store.close()
process.disconnect()
