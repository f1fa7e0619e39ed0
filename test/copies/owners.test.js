import fs from 'node:fs'
import { join } from 'node:path'
import { applyChanges, openStore, snapshot } from 'belay'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { cliOn } from '../support/cli.js'
import { readTree, scratch, writeTree } from '../support/files.js'
import { rigOf } from '../support/sessions.js'
import { isRoot, rerunAsOrdinaryUser } from '../support/users.js'
import { asOrdinaryUser, memoryStore } from '../workspace/support.js'

const store = await openStore(scratch())
test.after(() => store.close())

/** Only root can give a file away. Others can still give it one of their groups. */
const OTHER = isRoot ? [1234, 5678] : [process.geteuid(), process.getgroups().at(-1)]
const ownerOf = (path) => [fs.lstatSync(path).uid, fs.lstatSync(path).gid]

function project(text) {
  const dir = writeTree({ owned: text, linked: text })
  fs.symlinkSync(text, join(dir, 'link'))
  for (const name of ['owned', 'link']) fs.lchownSync(join(dir, name), ...OTHER)
  fs.linkSync(join(dir, 'linked'), join(scratch(), 'other'))
  return dir
}

const CHANGES = [
  { path: 'link', change: 'modified' },
  { path: 'linked', change: 'modified', loses: ['hard_links'] },
  { path: 'owned', change: 'modified' },
]

test('apply keeps owners, and tells of hard links that do not follow', async () => {
  const dir = project('old')
  const refs = [await snapshot(store, dir), await snapshot(store, project('new'))]
  assert.equal((await applyChanges(store, ...refs, dir, { dryRun: true })).changes, CHANGES)
  assert.equal((await applyChanges(store, ...refs, dir)).changes, CHANGES)
  assert.equal(readTree(dir), { linked: 'new', owned: 'new' })
  for (const name of ['owned', 'link']) assert.equal(ownerOf(join(dir, name)), OTHER)
})

test('a rewind does the same', async () => {
  const dir = project('old')
  const write = (turn) => turn.step('write', () => void writeTree({ owned: 'new', linked: 'new' }, dir))
  const session = await rigOf(store, write, { placement: 'exclusive', dir }).newSession()
  const { seq } = session.view.get().context
  await session.send()
  assert.equal((await session.rewind(seq)).changes, CHANGES.slice(1))
  assert.equal(ownerOf(join(dir, 'owned')), OTHER)
  await session.shutdown()
})

test('belay apply says which hard links keep the old content', async () => {
  const [belay, dir] = [cliOn(scratch()), project('old')]
  await belay.ok('run', '--id', 's', '--seed', dir, '--', 'sh', '-c', 'echo new > linked')
  assert.match((await belay('apply', 's', dir)).stderr, 'Other hard links keep the old content of: linked')
})

test('belay rewind says so too', async () => {
  const belay = cliOn(scratch())
  await belay.ok('run', '--id', 's', '--seed', writeTree({ a: 'old' }), '--', 'sh', '-c', 'echo new > a; ln a b')
  assert.match((await belay('rewind', 's@1')).stderr, 'Other hard links keep the old content of: a')
})

test('a user who may not give a file away is told that it has become theirs', async () => {
  const memory = await memoryStore()
  const refs = [await snapshot(memory, writeTree({ a: 'old' })), await snapshot(memory, writeTree({ a: 'new' }))]
  const theirs = writeTree({ a: 'old' })
  fs.chmodSync(theirs, 0o777)
  await asOrdinaryUser(async () => {
    const [{ loses }] = (await applyChanges(memory, ...refs, theirs)).changes
    assert.equal(loses, isRoot ? ['owner'] : undefined)
  })
  assert.equal(readTree(theirs), { a: 'new' })
})

test.run()
rerunAsOrdinaryUser(import.meta.url)
