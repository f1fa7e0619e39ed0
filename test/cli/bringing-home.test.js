import { join } from 'node:path'
import * as assert from 'uvu/assert'
import { text } from '../history/home.js'
import { cliOn } from '../support/cli.js'
import { readTree, writeTree } from '../support/files.js'
import { eachStore } from '../support/stores.js'
import { sh } from './support.js'

const adviceIn = ({ stderr }) => /: belay (.*)/.exec(stderr)[1].split(' ')

eachStore('apply and undo', (test, { location }) => {
  const belay = cliOn(location)

  test('apply writes to the folder that the seed came from, and only from inside it', async () => {
    const [home, other] = [writeTree({ LICENSE: '', 'sub/a': text('a') }), writeTree({ LICENSE: '' })]
    await belay.ok('run', '--seed', home, '--id', 's', ...sh('rm LICENSE; sed -i "s/^a line 5$/session/" sub/a'))
    assert.match(await belay.with({ cwd: other }).fails('apply', 's'), `came from "${home}"`)
    assert.equal(readTree(other), { LICENSE: '' })

    const inside = belay.with({ cwd: join(home, 'sub') })
    writeTree({ 'sub/a': text('a', { 5: 'mine' }) }, home)
    assert.match(
      (await inside('apply', 's')).stderr,
      /^sub\/a\n<{7} yours\nmine\n={7}\nsession\n>{7} session\n.*--markers/,
    )
    const marked = await inside('apply', 's', '--markers')
    assert.equal([marked.code, marked.stdout], [1, 'D\tLICENSE\nM\tsub/a\n'])

    writeTree({ LICENSE: '', 'sub/a': text('a') }, home)
    await inside.ok(...adviceIn(await inside('apply', 's')))
    assert.equal(readTree(home), { 'sub/a': text('a', { 5: 'session' }) })
  })

  test("apply takes a fix that was made by hand in the session's folder, and diff follows a rename", async () => {
    const home = writeTree({ a: text('a') })
    const here = belay.with({ cwd: home })
    const root = (await here.ok('run', '--seed', '.', ...sh('mv a b; pwd'))).trim()
    writeTree({ b: text('a', { 5: 'by hand' }) }, root)
    await here.ok('apply', 'last')
    assert.equal(readTree(home), { b: text('a', { 5: 'by hand' }) })
    assert.is(await here.ok('diff', 'last', '--name-status'), 'R\ta\tb\n')
  })

  test('undo goes back through the turns that changed this folder, in place or applied', async () => {
    const home = writeTree({ a: text('a') })
    const here = belay.with({ cwd: home })
    await here.ok('run', '--seed', '.', '--id', 'copy', ...sh('echo copy > b'))
    await here.ok('run', '--here', ...sh('sed -i "s/^a line 5$/here/" a'))
    await here.ok('apply', 'copy')
    writeTree({ a: text('a', { 5: 'here', 35: 'mine' }) }, home)

    assert.is(await here.ok('undo'), 'D\tb\n')
    const undone = await here('undo')
    assert.equal(readTree(home), { a: text('a', { 35: 'mine' }) })
    assert.match(await here.fails('undo'), 'No session has a turn left')
    await here.ok(...adviceIn(undone))
    assert.equal(readTree(home), { a: text('a', { 5: 'here', 35: 'mine' }) })
  })
})
