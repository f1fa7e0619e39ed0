import { execFile } from 'node:child_process'
import { join } from 'node:path'
import { promisify } from 'node:util'
import * as assert from 'uvu/assert'
import { readTree, writeTree } from '../support/files.js'
import { eachStore } from '../support/stores.js'
import { ROOT } from './project.js'

const FILES = { 'a.js': 'a()\n', 'bin/b.js': '#!/usr/bin/env node\nb()\n', 'src/c d.ts': 'c()\n', 'src/é.ts': 'e()\n' }

eachStore('the main example', (test, { location }) => {
  test('sessions killed in mid-step are recovered and replayed, and the folder is untouched', async () => {
    const dir = writeTree(FILES)
    const env = { ...process.env, BELAY_STORE: location() }
    const { stdout } = await promisify(execFile)(process.execPath, [join(ROOT, 'examples/crash-and-recover.js'), dir], {
      env,
    })
    assert.is(stdout.match(/4 of 4 files have exactly one/g).length, 3)
    assert.match(stdout, /add headers +crashed, then completed +4 files changed/)
    assert.equal(readTree(dir), FILES)
  })
})
