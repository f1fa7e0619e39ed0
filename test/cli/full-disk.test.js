import { execFileSync } from 'node:child_process'
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { endChildren } from '../support/children.js'
import { cliOn } from '../support/cli.js'
import { smallDisk } from '../support/disks.js'
import { scratch, writeTree } from '../support/files.js'
import { noise } from '../workspace/support.js'

const MIB = 1 << 20
let disk
let belay

test.before.each(async () => {
  disk = await smallDisk(32)
  belay = cliOn(join(disk.dir, 'store'), { via: disk.via })
})
test.after.each(() => {
  endChildren()
  disk.unmount()
})

/** Runs a command on a disk that has no room at all, and expects it not to wait. */
async function whenFull(...args) {
  disk.fill()
  const { code, stdout, stderr } = await belay(...args)
  assert.is(code, 0, stderr)
  assert.not.match(stderr, /Waiting/)
  return stdout
}

test('on a full disk, sessions are read and removed, and gc frees their files', async () => {
  await belay.ok('run', '--id', 'small', '--seed', writeTree({ a: 'kept' }), '--', 'true')
  await belay.ok('run', '--id', 'big', '--discard', '--seed', writeTree({ big: noise(6 * MIB) }), '--', 'true')
  assert.match(await whenFull('ls'), /big/)
  assert.is(await whenFull('cat', 'small', 'a'), 'kept')
  await whenFull('du')
  await whenFull('rm', 'big')
  await whenFull('gc')
  assert.ok(disk.room() > 5 * MIB)
  await belay.ok('run', '--session', 'small', '--', 'touch', 'b')
  await belay.ok('verify')
})

test('on a full disk, a folder that was edited by hand does not stop reading, and gc frees the others', async () => {
  await belay.ok('run', '--id', 'big', '--seed', writeTree({ big: noise(6 * MIB) }), '--', 'true')
  await belay.ok('run', '--id', 'small', '--seed', writeTree({ a: 'kept' }), '--', 'true')
  const edit = ['sh', '-c', 'head -c 1000000 /dev/urandom > "$0"', join(disk.dir, 'store/sessions/small/b')]
  const [program, ...args] = [...disk.via, ...edit]
  execFileSync(program, args)
  assert.is(await whenFull('cat', 'small', 'a'), 'kept')
  assert.match(await whenFull('gc', '--folders'), 'in 1 folder')
  assert.ok(disk.room() > 5 * MIB)
  assert.is(await belay.ok('diff', 'small', '--name-status'), 'A\tb\n')
})

test('a store that has filled its disk with journals gets the room back', async () => {
  const flood = ['sh', '-c', 'head -c 40000000 /dev/urandom | base64']
  const { code, stderr } = await belay('--patience', '200ms', 'run', '--id', 'flood', '--', ...flood)
  assert.is(code, 1)
  assert.match(stderr, /has no room to grow/)
  await whenFull('rm', 'flood')
  await whenFull('gc')
  assert.ok(disk.room() > 20 * MIB)
  await belay.ok('run', '--', 'true')
})

test('gc on a full disk copies what is still needed out of a pack', async () => {
  const half = { kept: noise(MIB, 1) }
  const both = (await belay.ok('snapshot', writeTree({ ...half, dropped: noise(2 * MIB, 2) }))).trim()
  await belay.ok('snapshot', writeTree(half))
  await whenFull('rm', both)
  await whenFull('gc')
  assert.ok(disk.room() > MIB)
  await belay.ok('verify')
})

test('a run whose disk fills says that it waits, and goes on when there is room', async () => {
  const run = belay.with({ input: null }).start('run', '--stdin', '--', 'sh', '-c', 'echo up; read line; seq 500000')
  await run.shows(/up/)
  disk.fill()
  run.child.stdin.end('\n')
  await run.shows(/Waiting up to 60 s\. The store at .* has no room to grow/)
  await whenFull('ls')
  disk.free()
  const { code, stdout, stderr } = await run.done
  assert.is(code, 0, stderr)
  assert.match(stdout, /\n500000\n$/)
  assert.match(stderr, /Going on/)
})

test('a run that gives up on a full disk can be resumed when there is room', async () => {
  const go = join(scratch(), 'go')
  const script = `echo up; until [ -e ${go} ]; do sleep 0.01; done; seq 500000`
  const run = belay.start('--patience', '500ms', 'run', '--no-stdin', '--id', 'job', '--', 'sh', '-c', script)
  await run.shows(/up/)
  disk.fill()
  writeFileSync(go, '')
  const { code, stderr } = await run.done
  assert.is(code, 1)
  assert.match(stderr, /belay: Session job is suspended, and can be resumed/)
  disk.free()
  assert.match(await belay.ok('resume', 'job'), /\n500000\n$/)
})

// Only Linux lets anyone mount a file system.
if (process.platform === 'linux') test.run()
