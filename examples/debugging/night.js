// Leaves the session that docs/debugging.md looks into: writes a small project into a new folder, and tidies a copy of
// it.
import { mkdir, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import {
  createRig,
  defaultLocation,
  defaultSessionsDir,
  openStore,
  snapshot,
  withSeedSnapshot,
  withSessionId,
} from 'belay'
import loop from './tidier.js'

const PROJECT = {
  'prices.cjs': 'const TAX = 0.2\nexports.gross = (net) => net * (1 + TAX)\n',
  'test.cjs': "process.exitCode = require('./prices.cjs').gross(100) === 120 ? 0 : 1\n",
  'NOTES.md': '# Notes\n',
}

const [project = 'shop'] = process.argv.slice(2)
await mkdir(project)
for (const [name, text] of Object.entries(PROJECT)) await writeFile(join(project, name), text)

const store = await openStore(defaultLocation())
const rig = createRig({ store, loop, workspace: { placement: 'per-session', dir: defaultSessionsDir(store) } })
const session = await rig.newSession(withSessionId('night'), withSeedSnapshot(await snapshot(store, project)))
const passed = await session.send(12, { key: 'tidy' })
console.log(passed ? 'The test passes.' : 'The test fails.')
await store.close()
