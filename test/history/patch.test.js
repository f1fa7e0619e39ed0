import { execFileSync, spawnSync } from 'node:child_process'
import { randomBytes } from 'node:crypto'
import * as fs from 'node:fs'
import { checkout, openStore, patch, snapshot } from 'belay'
import fc from 'fast-check'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { collect } from '../support/async.js'
import { scratch, writeTree } from '../support/files.js'

const store = await openStore('memory:')
test.after(() => store.close())

const env = { PATH: process.env.PATH, GIT_CONFIG_NOSYSTEM: '1', GIT_CONFIG_GLOBAL: '/dev/null' }
const APPLY = ['apply', '--whitespace=nowarn', '--allow-empty']
const inside = (dir, name) => Buffer.concat([Buffer.from(dir), Buffer.from('/'), Buffer.from(name)])
const joined = (patches) => Buffer.concat(patches.map(({ bytes }) => bytes))
const between = async (a, b, options) =>
  collect(patch(store, await snapshot(store, writeTree(a)), await snapshot(store, writeTree(b)), options))

function build(tree, dir = scratch()) {
  for (const [name, node] of tree) {
    const path = inside(dir, name)
    if (node.target) fs.symlinkSync(node.target, path)
    else if (node.content) fs.writeFileSync(path, node.content, { mode: node.mode })
    else {
      fs.mkdirSync(path)
      build(node, path)
    }
  }
  return dir
}

/** What git knows of a folder. */
const seenByGit = (dir) =>
  fs
    .readdirSync(dir, 'buffer')
    .sort(Buffer.compare)
    .flatMap((name) => {
      const path = inside(dir, name)
      const stats = fs.lstatSync(path)
      if (stats.isDirectory()) return seenByGit(path).map((inner) => [name, ...inner])
      return [stats.isFile() ? [name, stats.mode & 0o100, fs.readFileSync(path)] : [name, fs.readlinkSync(path)]]
    })

async function checkApplies(before, after) {
  const refs = [await snapshot(store, before), await snapshot(store, after)]
  const patches = await collect(patch(store, ...refs))
  const cwd = scratch()
  await checkout(store, refs[0], cwd)
  execFileSync('git', APPLY, { cwd, env, input: joined(patches) })
  assert.equal(seenByGit(cwd), seenByGit(after))
  return { patches, cwd }
}

// APFS refuses names that are not UTF-8.
const RAW_NAMES = process.platform === 'linux' ? [Buffer.of(0xe9, 0xff)] : []
const NAMES = ['a', 'b c', ' d ', 'é"q', 'tab\tnew\nline', 'back\\slash', '-x b', ...RAW_NAMES]
const LINES = [
  'a\n',
  'b\n',
  'c\n',
  '\n',
  'a\r\n',
  '\r',
  'end',
  '-- a\n',
  '++ b\n',
  '@@\n',
  '\\ No\n',
  '\xe9\xff\n',
  ' \t\n',
]
const content = fc.oneof(
  { weight: 5, arbitrary: fc.array(fc.constantFrom(...LINES), { maxLength: 40, size: 'max' }) },
  fc.constant([]),
  fc.uint8Array({ maxLength: 200, size: 'max' }).map((bytes) => ['\0', Buffer.from(bytes).toString('latin1')]),
)
const file = fc.record({
  content: content.map((lines) => Buffer.from(lines.join(''), 'latin1')),
  mode: fc.constantFrom(0o644, 0o755, 0o600),
})
const link = fc.record({ target: fc.constantFrom('a', '../b c', 'two\nlines') })
const folderOf = (node) => fc.uniqueArray(fc.tuple(fc.constantFrom(...NAMES), node), { selector: ([name]) => name })
const tree = folderOf(fc.oneof({ weight: 4, arbitrary: file }, link, folderOf(fc.oneof(file, link))))

test('git apply turns any tree into any other', async () => {
  const property = fc.asyncProperty(tree, tree, async (a, b) => void (await checkApplies(build(a), build(b))))
  await fc.assert(property, { seed: 1, numRuns: Number(process.env.RUNS ?? 60) })
})

test('scattered edits give the very patch that git diff gives, and it applies in reverse', async () => {
  const numbers = Array.from({ length: 90 }, (_, line) => `line ${line}\n`)
  const edited = numbers.with(0, 'first\n').with(7, 'near\n').with(15, 'far\n').toSpliced(40, 2).with(-1, 'last')
  const dir = writeTree({ 'a/f': numbers.join(''), 'b/f': edited.join(''), 'a/bin': '\0a', 'b/bin': '\0b' })
  const { patches, cwd } = await checkApplies(`${dir}/a`, `${dir}/b`)
  const gits = spawnSync('git', ['diff', '--no-index', '--no-prefix', 'a/f', 'b/f'], { cwd: dir, env }).stdout
  assert.is(`${patches[1].bytes}`, String(gits).replace(/^(@@.*@@).*$/gm, '$1'))
  assert.equal([patches[1].added, patches[1].removed], [4, 6])
  execFileSync('git', [...APPLY, '--reverse'], { cwd, env, input: joined(patches) })
  assert.equal(seenByGit(cwd), seenByGit(`${dir}/a`))
})

test('a long file whose lines are all shuffled, and a large binary, still give patches that apply', async () => {
  const lines = Array.from({ length: 100_003 }, (_, line) => `${line}\n`)
  const shuffled = lines.map((_, line) => lines[(line * 7919) % lines.length])
  await checkApplies(
    writeTree({ text: lines.join(''), data: randomBytes(100) }),
    writeTree({ text: shuffled.join(''), data: randomBytes(1_000_000) }),
  )
})

test('up to a million lines are compared as text, and more as binary', async () => {
  const formOf = async (count) => (await between({}, { f: '\n'.repeat(count) }))[0].form
  assert.equal([await formOf(1_000_000), await formOf(1_000_001)], ['text', 'binary'])
})

test('a patch without its binary content is refused by git, and makes no empty file', async () => {
  const patches = await between({}, { image: '\0\x01' }, { binary: false })
  assert.is(patches[0].form, 'omitted')
  const cwd = scratch()
  assert.is(spawnSync('git', APPLY, { cwd, env, input: joined(patches) }).status, 1)
  assert.equal(fs.readdirSync(cwd), [])
})

test('patches can be limited to paths, and to what git would show', async () => {
  const after = { '.gitignore': 'out\n', out: '1', '.git/HEAD': '1', 'src/a': '1' }
  const paths = async (options) => (await between({}, after, options)).map(({ path }) => path)
  assert.equal(await paths({ hideIgnored: true }), ['.gitignore', 'src/a'])
  assert.equal(await paths({ paths: ['src'] }), ['src/a'])
})

test('a binary patch applies in a repository of either hash', async () => {
  for (const objectFormat of ['sha1', 'sha256']) {
    const [old, now] = [
      { changed: Buffer.of(0, 1), removed: Buffer.of(0, 2) },
      { changed: Buffer.of(0, 3), added: Buffer.of(0, 4) },
    ]
    const repositoryOf = (files) => {
      const cwd = writeTree(files)
      execFileSync('git', ['init', '-q', '--template=', `--object-format=${objectFormat}`], { cwd, env })
      return cwd
    }
    const refs = [await snapshot(store, repositoryOf(old)), await snapshot(store, repositoryOf(now))]
    const withGit = await collect(patch(store, ...refs, { hideIgnored: true }))
    for (const patches of [withGit, await between(old, now, { objectFormat })]) {
      const cwd = repositoryOf(old)
      execFileSync('git', APPLY, { cwd, env, input: joined(patches) })
      assert.equal(seenByGit(cwd), seenByGit(repositoryOf(now)))
    }
  }
})

test.run()
