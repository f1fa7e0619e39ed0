import fs from 'node:fs'
import { basename, join } from 'node:path'
import { nameToBytes, openStore, snapshot } from 'belay'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { rejects } from '../support/async.js'
import { scratch, writeTree } from '../support/files.js'
import { rerunAsOrdinaryUser } from '../support/users.js'
import { filesIn, repository } from './git-support.js'

const store = await openStore(scratch())
test.after(() => store.close())

for (const [form, rules] of Object.entries({
  'with a byte order mark and CRLF': '\ufeffsecret\r\ndonnées\r\n',
  'with lone CRs': 'secret\rdonnées\r',
  'with spaces at the ends of its lines': 'secret \n  \ndonnées ',
  'with a comment in Windows-1252': nameToBytes('# priv\udce9\nsecret\ndonnées'),
})) {
  test(`a .belayignore ${form} excludes what it names`, async () => {
    const dir = writeTree({ '.belayignore': rules, secret: '', données: '', plain: '' })
    assert.equal(await filesIn(store, await snapshot(store, dir)), ['.belayignore', 'plain'])
  })
}

test('a rule in Windows-1252 is refused, and a name that is not UTF-8 can still be excluded', async () => {
  const dir = writeTree({ '.belayignore': Buffer.from('dist\ncafé\n', 'latin1') })
  const { message } = await rejects(snapshot(store, dir), 'capture_failed')
  assert.match(message, '.belayignore" has a rule that is not in UTF-8')
  // Other systems allow no such name.
  if (process.platform === 'linux') fs.writeFileSync(nameToBytes(join(dir, 'caf\udce9')), '')
  writeTree({ '.belayignore': 'caf?' }, dir)
  assert.equal(await filesIn(store, await snapshot(store, dir)), ['.belayignore'])
})

const utf16 = (text) => Buffer.from(text, 'utf16le')
for (const [form, bytes] of Object.entries({
  'as UTF-16': utf16('\ufeffsecret\r\n'),
  'as big-endian UTF-16': utf16('\ufeff秘密').swap16(),
  'as UTF-16 without a mark': utf16('secret'),
  'with a line added in UTF-16': Buffer.concat([Buffer.from('dist\n'), utf16('secret\r\n')]),
})) {
  test(`rules saved ${form} are refused wherever a capture relies on them`, async () => {
    for (const file of ['pkg/sub/.belayignore', 'pkg/.gitignore', '.gitignore', '.git/info/exclude']) {
      const top = writeTree({ [file]: bytes }, repository({ 'pkg/sub/secret': '' }))
      const gitignore = basename(file) !== '.belayignore'
      if (gitignore) await snapshot(store, join(top, 'pkg'))
      const { message } = await rejects(snapshot(store, join(top, 'pkg'), { gitignore }), 'capture_failed')
      assert.match(message, `${file}" is saved as UTF-16`)
    }
  })
}

test.run()
rerunAsOrdinaryUser(import.meta.url)
