import { realpathSync, symlinkSync } from 'node:fs'
import { join } from 'node:path'
import { loadState, withSessionId } from 'belay'
import * as assert from 'uvu/assert'
import { cliOn } from '../support/cli.js'
import { scratch, writeTree } from '../support/files.js'
import { rigOf } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'
import { record, sh } from './support.js'

const project = (files) => realpathSync(writeTree(files))

eachStore('finding sessions', (test, { open, location }) => {
  const belay = cliOn(location)
  const ids = async (...args) => (await belay.lines('ls', ...args)).map(({ id }) => id)

  test('a codemod over several projects is told apart by folder and outcome, and removed by them', async () => {
    const top = project({ 'web/a': 'a', 'web-2/a': 'a', 'web-2/broken': '' })
    const codemod = 'test -e broken && exit 3; echo b | tee a b'
    for (const id of ['web', 'web-2']) await belay('run', '--id', id, '--seed', join(top, id), ...sh(codemod))
    const bare = await belay('run', '--id', 'bare', '--', 'true')
    assert.match(bare.stderr, /empty folder.*--seed \./)

    const [, none, failed, fine] = (await belay.ok('ls')).split('\n')
    assert.match(none, /^bare .* ago +- +0 +succeeded +true$/)
    assert.match(failed, /\/web-2 +0 +failed \(3\) +sh -c 'test -e broken/)
    assert.match(fine, /\/web +2 +succeeded +sh -c 'test -e broken/)
    const { id, folder, input, changedFiles, outcome, exitCode } = await belay.json('ls', '--outcome', 'failed')
    assert.equal(
      { id, folder, command: input.command, changedFiles, outcome, exitCode },
      {
        id: 'web-2',
        folder: join(top, 'web-2'),
        command: ['sh', '-c', codemod],
        changedFiles: 0,
        outcome: 'failed',
        exitCode: 3,
      },
    )
    assert.match((await belay('ls', '--state', 'failed')).stderr, '--outcome failed')

    const link = join(scratch(), 'link')
    symlinkSync(join(top, 'web'), link)
    assert.equal(await ids('--folder', link), ['web'])
    assert.is(await belay.ok('rm', '--folder', top, '--dry-run'), 'web-2\nweb\n')
    assert.is(await belay.ok('rm', '--folder', top, '--outcome', 'succeeded'), 'web\n')
    assert.equal(await ids(), ['bare', 'web-2'])
  })

  test("the outcome is the last turn's, the input the first's, and a damaged session is listed too", async () => {
    const store = await open()
    function turn({ emit }, input) {
      for (let line = 0; line < 600; line++) emit('line', line)
      if (input === 'fail') throw new Error('no')
    }
    for (const [id, ...inputs] of [
      ['mended', 'fail', 'mend'],
      ['broke', 'try', 'fail'],
      ['torn', 'try'],
    ]) {
      const session = await rigOf(store, turn).newSession(withSessionId(id))
      for (const input of inputs) await session.send(input).catch(() => {})
      await session.shutdown()
    }
    const { seq, incarnation } = await loadState(store, 'torn')
    await store.logs.append('torn', { first: seq + 1, last: seq + 1, incarnation, bytes: Buffer.from('not a batch') })

    const rows = (await belay.lines('ls')).map(({ id, state, input, outcome }) => `${id} ${state} ${input} ${outcome}`)
    assert.equal(rows, [
      'torn damaged undefined undefined',
      'broke stopped try failed',
      'mended stopped fail succeeded',
    ])
    assert.equal(await ids('--older', '0'), ['broke', 'mended'])
    assert.equal(await ids('--older', '1d'), [])
    assert.equal(await ids('--newer', '1d'), ['broke', 'mended'])
    assert.is(await belay.ok('rm', '--state', 'damaged'), 'torn\n')
  })

  test('rm takes names or filters, and goes on past a session that is live', async () => {
    const store = await open()
    await record(store, 'old', {})
    await rigOf(store, () => {}).newSession(withSessionId('busy'))
    assert.match(await belay.fails('rm'), 'either names, or filters')
    assert.match(await belay.fails('rm', 'old', '--older', '0'), 'either names, or filters')
    assert.match(await belay.fails('rm', '--folder', ''), 'path of a folder')
    for (const flags of [['--dry-run'], []]) {
      const { code, stdout, stderr } = await belay('rm', '--newer', '1d', ...flags)
      assert.equal({ code, stdout }, { code: 1, stdout: 'old\n' })
      assert.match(stderr, 'Session busy is live')
    }
    assert.equal(await ids(), ['busy'])
  })

  test('last is the newest session of this folder or one around it, unless a session has that id', async () => {
    const [mine, other] = [project({ 'src/a': 'a' }), project({})]
    const inside = belay.with({ cwd: join(mine, 'src') })
    await belay.ok('run', '--id', 'lastly', '--seed', mine, ...sh('printf b > src/a'))
    await belay.with({ cwd: other }).ok('run', '--id', 'in-place', '--here', '--', 'true')

    assert.is(await inside.ok('cat', 'last@1', 'src/a'), 'a')
    assert.is((await inside.json('run', '--session', 'last', '--', 'true')).sessionId, 'lastly')
    assert.is(await inside.ok('run', '--id', 'next', '--seed', 'last', '--', 'cat', 'src/a'), 'b')
    assert.is(await inside.ok('rm', 'last'), 'next\n')
    assert.is((await belay.with({ cwd: other }).json('replay', 'last')).id, 'in-place')
    assert.match(await belay.with({ cwd: scratch() }).fails('diff', 'last'), '"last" names none')

    await belay.ok('run', '--id', 'last', '--', 'true')
    assert.is((await inside.json('replay', 'last')).id, 'last')
  })

  test("a folder's name and a command stay text", async () => {
    const trap = '\x1b]0;title\x07'
    await belay.ok('run', '--seed', join(project({ [`${trap}/a`]: '' }), trap), '--', 'true', trap)
    const listing = await belay.ok('ls')
    assert.is(listing.match(/title/g).length, 2)
    assert.not.match(listing.replaceAll('\n', ''), /\p{Cc}/u)
  })
})
