import { execFileSync } from 'node:child_process'
import * as fs from 'node:fs'
import { join } from 'node:path'
import { createRig, diff } from 'belay'
import { agentLoop, workspaceTools } from 'belay/ai'
import * as assert from 'uvu/assert'
import { readTree, writeTree } from '../support/files.js'
import { eventOf, eventsOf } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'
import { call, modelOf, own, shownTo } from './support.js'

const MiB = 2 ** 20

eachStore(
  'workspace tools',
  (test, { open }) => {
    /**
     * Has a model make these calls, in one answer, in a person's folder. Gives what it is shown, with `!` before an
     * error.
     */
    async function use(dir, calls, options) {
      const [store, model] = [await open(), modelOf(calls.map((given) => call(...given)))]
      const loop = agentLoop({ model, tools: workspaceTools({ needsApproval: false, ...options }) })
      const session = await createRig({ store, loop, workspace: { placement: 'exclusive', dir } }).newSession()
      await session.send('go')
      await session.shutdown()
      const shown = shownTo(model).map(({ type, value }) => (type === 'error-text' ? `!${value}` : value))
      return Object.defineProperty(shown, 'checkpoints', {
        value: () => eventsOf(store, session.id, 'workspace.checkpointed'),
      })
    }
    const allMatch = (shown, pattern) => shown.forEach((text) => assert.match(text, pattern))

    test('calls in one answer see the files in their order, and each change is its own checkpoint', async () => {
      const dir = writeTree({ 'run.sh': 'echo old' })
      fs.chmodSync(join(dir, 'run.sh'), 0o775)
      const shown = await use(dir, [
        ['read', { path: 'run.sh' }],
        ['write', { path: './new/deep/é.txt', content: 'a\nb\n' }],
        ['edit', { path: 'run.sh', oldText: 'old', newText: '"$&" `cat new/deep/é.txt`' }],
        ['read', { path: 'new/deep/é.txt', offset: 2, limit: null }],
        ['shell', { command: './run.sh; exit 3' }],
      ])
      assert.equal(
        [...shown],
        [
          '1\techo old',
          'Wrote ./new/deep/é.txt.',
          'Made 1 change in run.sh.',
          '2\tb',
          { exitCode: 3, stdout: '$& a b\n', stderr: '' },
        ],
      )
      const [first, ...later] = await shown.checkpoints()
      assert.equal(
        later.map(({ cause }) => cause),
        ['step', 'step'],
      )
      assert.equal(await diff(await open(), first.ref, later[0].ref), [{ path: 'new/deep/é.txt', change: 'added' }])
    })

    test('a file saved on Windows reads like any other, and keeps its BOM and line endings', async () => {
      const windows = '\uFEFFcafé\r\ntwo\r\n\r\nfour\r\n'
      const dir = writeTree({
        a: windows,
        b: windows,
        mixed: 'x\r\ny\nz\r\nw\r\n',
        wide: Buffer.from(windows, 'utf16le'),
      })
      const shown = await use(dir, [
        ['read', { path: 'a' }],
        ['read', { path: 'wide' }],
        ['search', { pattern: '^café$' }],
        ['edit', { path: 'a', oldText: 'café\ntwo\n', newText: 'one\n2\n' }],
        ['write', { path: 'b', content: 'new\ntext\n' }],
        ['edit', { path: 'mixed', oldText: 'z\nw', newText: 'w' }],
      ])
      assert.equal(shown.slice(0, 3), [
        ...Array(2).fill('1\tcafé\n2\ttwo\n3\t\n4\tfour'),
        'a:1:café\nb:1:café\nwide:1:café',
      ])
      const { a, b, mixed } = readTree(dir)
      assert.equal([a, b, mixed], ['\uFEFFone\r\n2\r\n\r\nfour\r\n', '\uFEFFnew\r\ntext\r\n', 'x\r\ny\nw\r\n'])
    })

    test('a write does not replace text in another encoding', async () => {
      const late = Buffer.from(`${'a\n'.repeat(100_000)}caf\xe9`, 'latin1')
      const dir = writeTree({ latin: Buffer.from('caf\xe9', 'latin1'), late, wide: Buffer.from('\uFEFFa', 'utf16le') })
      const before = readTree(dir)
      const shown = await use(
        dir,
        ['latin', 'late', 'wide'].map((path) => ['write', { path, content: 'caf\uFFFD' }]),
      )
      assert.equal(
        shown,
        ['latin', 'late', 'wide'].map((path) => `!${path} is not UTF-8 text, so this would damage it. Use the shell.`),
      )
      assert.equal(readTree(dir), before)
    })

    // APFS refuses such names.
    if (process.platform === 'linux') {
      test('files and folders whose names are not UTF-8 are listed and searched', async () => {
        const dir = writeTree({})
        const inside = (path) => Buffer.concat([Buffer.from(dir), Buffer.from(path, 'latin1')])
        fs.mkdirSync(inside('/d\xff'))
        fs.writeFileSync(inside('/d\xff/caf\xe9'), 'needle')
        const shown = await use(dir, [
          ['search', { pattern: 'needle' }],
          ['list', {}],
        ])
        assert.equal(shown, ['d\\377/caf\\351:1:needle', 'd\\377/\nd\\377/caf\\351'])
      })
    }

    test('an edit that is unclear, or would damage a file, changes nothing', async () => {
      const dir = writeTree({ twice: 'a a', latin: Buffer.from('caf\xe9 a', 'latin1'), binary: Buffer.from('a\0') })
      const before = readTree(dir)
      const edit = (path, oldText, more) => ['edit', { path, oldText, newText: 'b', ...more }]
      const shown = await use(dir, [
        edit('twice', 'a'),
        edit('twice', 'c'),
        edit('twice', ''),
        edit('latin', ' a'),
        edit('binary', 'a'),
        edit('absent', 'a'),
        edit('twice', 'a', { all: 'yes' }),
      ])
      allMatch(shown, /^!/)
      assert.not.match(shown.join(), dir)
      assert.equal(readTree(dir), before)
      assert.equal(
        [...(await use(dir, [edit('twice', 'a', { all: true })])), readTree(dir).twice],
        ['Made 2 changes in twice.', 'b b'],
      )
    })

    test('a changed file keeps its owner, and the model is told of hard links that do not follow', async () => {
      const dir = writeTree({ a: 'old', b: 'old', c: 'old' })
      const [uid, gid] = process.geteuid() === 0 ? [1234, 5678] : [process.geteuid(), process.getgroups().at(-1)]
      for (const name of ['a', 'b']) fs.chownSync(join(dir, name), uid, gid)
      fs.linkSync(join(dir, 'c'), join(dir, 'other'))
      const shown = await use(dir, [
        ['edit', { path: 'a', oldText: 'old', newText: 'new' }],
        ['write', { path: 'b', content: 'new' }],
        ['write', { path: 'c', content: 'new' }],
      ])
      assert.equal(
        [...shown],
        ['Made 1 change in a.', 'Wrote b.', 'Wrote c. Its other hard links still have the old text.'],
      )
      for (const name of ['a', 'b']) {
        const now = fs.statSync(join(dir, name))
        assert.is(`${now.uid}:${now.gid}`, `${uid}:${gid}`)
      }
    })

    test('no path or link leads out of the workspace', async () => {
      const outer = writeTree({ private: 'not yours', 'work/.git/config': '', 'work/real/a': 'inside' })
      const dir = join(outer, 'work')
      for (const [name, target] of Object.entries({ up: '..', file: '../private', dangling: '../made', near: 'real' }))
        fs.symlinkSync(target, join(dir, name))
      fs.linkSync(join(outer, 'private'), join(dir, 'hard'))
      const paths = [
        '../private',
        join(outer, 'private'),
        'real/../../private',
        'up/private',
        'file',
        'dangling',
        'up/made',
        'dangling/deeper',
      ]
      const inputs = { content: 'x', oldText: 'not', newText: 'x', pattern: 'yours' }
      allMatch(
        await use(
          dir,
          paths.flatMap((path) =>
            ['read', 'write', 'edit', 'list', 'search'].map((name) => [name, { path, ...inputs }]),
          ),
        ),
        /^!/,
      )
      const shown = await use(dir, [
        ['write', { path: 'hard', content: 'mine' }],
        ['search', { pattern: 'yours' }],
        ['read', { path: 'near/a' }],
        ['write', { path: 'near/a', content: '' }],
        ['write', { path: '.git/config', content: 'x' }],
      ])
      assert.equal(shown.slice(1), [
        '[No matches.]',
        '1\tinside',
        '!near/a leads to real/a. Use that path to change it.',
        '!.git/config belongs to git. Change it with git.',
      ])
      assert.equal(
        [fs.readdirSync(outer), fs.readFileSync(join(outer, 'private'), 'utf8')],
        [['private', 'work'], 'not yours'],
      )
    })

    test('a path that names no file is an error for the model, and the session goes on', async () => {
      const dir = writeTree({ 'folder/a': '' })
      execFileSync('mkfifo', [join(dir, 'pipe')])
      const paths = ['', '.', 'folder', 'folder/a/b', 'pipe', 'a\0b', '\ud800', 'n'.repeat(256), `${'d/'.repeat(350)}a`]
      allMatch(
        await use(
          dir,
          paths.flatMap((path) => [
            ['read', { path }],
            ['write', { path, content: '' }],
          ]),
        ),
        /^!/,
      )
      allMatch(
        await use(
          dir,
          ['n'.repeat(255), `${'d/'.repeat(349)}ab`].map((path) => ['write', { path, content: '' }]),
        ),
        /^Wrote/,
      )
    })

    test('output is bounded, whatever the size of a file, a line or a tree', async () => {
      const many = Object.fromEntries(Array.from({ length: 400 }, (_, n) => [`deep/er/file-${n}`, 'match']))
      const dir = writeTree({
        ...many,
        zebra: '',
        lines: 'line\n'.repeat(1e5),
        long: `${'x'.repeat(5000)}needle${'x'.repeat(3 * MiB)}\nafter`,
        blob: Buffer.alloc(9),
      })
      const shown = await use(
        dir,
        [
          ['read', { path: 'lines' }],
          ['read', { path: 'long' }],
          ['list', {}],
          ['search', { pattern: 'match' }],
          ['search', { pattern: 'needle|after' }],
          ['read', { path: 'blob' }],
          ['read', { path: 'lines', offset: 1e5 }],
          ['read', { path: 'lines', offset: 1e6 }],
          ['shell', { command: 'cat lines' }],
        ],
        { maxOutput: 3000 },
      )
      for (const text of shown) assert.ok((text.stdout ?? text).length < 3100)
      const patterns = [
        /Read on with offset \d+/,
        /goes on\]\n2\tafter$/,
        /zebra\n\[There is more/,
        /more matches/,
        /^long:1:…x+needle.*\nlong:2:after$/,
        /binary file of 9 bytes/,
        /^100000\tline$/,
        /has 100000 lines/,
      ]
      patterns.forEach((pattern, n) => assert.match(shown[n], pattern))
    })

    test('edit takes a file of 16 MiB, and no more', async () => {
      const dir = writeTree({ fits: 'a'.padEnd(16 * MiB, '.'), over: 'a'.padEnd(16 * MiB + 1, '.') })
      const [fits, over] = await use(
        dir,
        ['fits', 'over'].map((path) => ['edit', { path, oldText: 'a', newText: 'b' }]),
      )
      assert.ok(fits.startsWith('Made') && over.includes('up to 16 MiB'))
    })

    test('edit makes 100,000 changes, and no more', async () => {
      const dir = writeTree({ fits: 'a'.repeat(1e5), over: 'a'.repeat(1e5 + 1) })
      const [fits, over] = await use(
        dir,
        ['fits', 'over'].map((path) => ['edit', { path, oldText: 'a', newText: 'b', all: true }]),
      )
      assert.ok(fits.startsWith('Made 100000') && over.includes('more than 100000'))
    })

    test('list and search follow .gitignore, unless an ignored folder is asked for', async () => {
      const names = [
        'a.js',
        'a.log',
        'src/b.js',
        'src/keep.log',
        'src/c.log',
        'dist/d.js',
        'node_modules/e/f.js',
        '.git/HEAD',
      ]
      const dir = writeTree({
        ...Object.fromEntries(names.map((name) => [name, 'Word'])),
        '.gitignore': '\uFEFF*.log\r\n\r\ndist/\r\n',
        'src/.gitignore': '!keep.log',
      })
      const shown = await use(dir, [
        ['list', {}],
        ['list', { path: 'src/' }],
        ['list', { path: 'dist' }],
        ['search', { pattern: 'word', ignoreCase: true, glob: '*.js' }],
        ['search', { pattern: 'Word', path: 'node_modules/e' }],
      ])
      assert.equal(
        [...shown],
        [
          '.gitignore\na.js\nsrc/\nsrc/.gitignore\nsrc/b.js\nsrc/keep.log',
          'src/.gitignore\nsrc/b.js\nsrc/keep.log',
          'dist/d.js',
          'a.js:1:Word\nsrc/b.js:1:Word',
          'node_modules/e/f.js:1:Word',
        ],
      )
    })

    test('list and search enter a folder that a deeper .gitignore takes back', async () => {
      const dir = writeTree({
        '.gitignore': 'build/\n*.log',
        'build/a.js': 'Word',
        'src/.gitignore': '!build/',
        'src/build/b.js': 'Word',
        'src/build/c.log': 'Word',
      })
      const [listed, found] = await use(dir, [
        ['list', {}],
        ['search', { pattern: 'Word' }],
      ])
      assert.is(listed, '.gitignore\nsrc/\nsrc/.gitignore\nsrc/build/\nsrc/build/b.js')
      assert.is(found, 'src/build/b.js:1:Word')
    })

    test('a glob may have braces, start at the top, or leave paths out', async () => {
      const dir = writeTree(Object.fromEntries(['1.md', 'a.ts', 'src/b.js', 'src/c.ts'].map((name) => [name, 'x'])))
      const expected = {
        '*.{ts,js}': 'a.ts src/b.js src/c.ts',
        './src/*.ts': 'src/c.ts',
        './*.ts': 'a.ts',
        '{./a.ts,src/*.{js,jsx}}': 'a.ts src/b.js',
        '!*.{ts,js}': '1.md src/',
        '{1..100}.md': '1.md',
        '{1..101}.md': '!A glob may have up to 100 alternatives.',
      }
      const shown = await use(
        dir,
        Object.keys(expected).map((glob) => ['list', { glob }]),
      )
      assert.equal(
        [...shown].map((text) => text.replaceAll('\n', ' ')),
        Object.values(expected),
      )
    })

    test('a pattern that is malformed or endless, and a command that is, end in an error', async () => {
      const shown = await use(
        writeTree({ a: `${'a'.repeat(60)}!` }),
        [
          ['search', { pattern: '(' }],
          ['search', { pattern: '^(a+)+$' }],
          ['shell', { command: 'sleep 600' }],
        ],
        { timeout: 50 },
      )
      assert.match(shown.join('\n'), /^!Invalid regular.*\n!.*takes too long.*\n!.*longer than 50 ms/)
    })

    test('the shell asks first by default, and runs nothing in a session without files', async () => {
      const [store, model] = [await open(), modelOf(call('shell', { command: 'true' }))]
      const { session } = await own(store, agentLoop({ model, tools: workspaceTools() }))
      const { result } = await session.submit('go')
      const { askId, name, data } = await eventOf(store, 's', 'ask.opened')
      assert.equal([name, data.toolName, data.input], ['approval', 'shell', { command: 'true' }])
      await session.answer(askId, true)
      await result
      assert.match(shownTo(model)[0].value, 'has no files')
    })
  },
  ['sqlite'],
)
