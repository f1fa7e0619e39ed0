import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { findMentions, isLive, objectionTo, redirect, repoint } from '#internal'

for (const [text, expected = text] of [
  ['/app', '/copy'],
  ['/app/bin:/usr/bin:/app', '/copy/bin:/usr/bin:/copy'],
  ['-I/app/include -L"/app/lib"', '-I/copy/include -L"/copy/lib"'],
  ["cd '/app' && cat </app/a;ls /app b", "cd '/copy' && cat </copy/a;ls /copy b"],
  ['--import=file:///app/hook.js', '--import=file:///copy/hook.js'],
  ['/app2 /app.2 /app-old /mnt/app ./app'],
  ['$HOME/app "$PWD"/app $(pwd)/app https://host/app'],
  ['/app 2/bin'],
  ['/app/../other'],
]) {
  test(`repointing /app in ${text}`, () => assert.is(repoint(text, findMentions(text, ['/app']), '/copy'), expected))
}

const found = { isDirectory: () => true }
const machine = { commonFolders: ['/home/me'], programFolders: ['/home/me/bin', '/opt/tool/bin'] }
for (const [path, facts, objection] of [
  ['/home/me/app', { isVouchedFor: true, found }],
  ['/usr/src/app', { isVouchedFor: true, found }],
  ['/home/me/.local/share/belay/sessions/a', { isVouchedFor: true }],
  ...['/', '/home', '/home/me', '/tmp', '/usr', '/etc/nginx', '/usr/lib/x'].map((path) => [
    path,
    { isVouchedFor: true },
    'system',
  ]),
  ['/home/me/link', { isVouchedFor: true, real: '/usr/bin' }, 'system'],
  ['/home/me/app', { isVouchedFor: true, found: { isDirectory: () => false } }, 'a file'],
  ['/builds/app', {}],
  ['/builds/app', { found }, 'something else'],
  ...['/home/me/.ssh', '/home/me/.config/git', '/home/me/bin', '/opt/tool', '/node_modules/a'].map((path) => [
    path,
    {},
    'looked for',
  ]),
]) {
  test(`${JSON.stringify({ path, ...facts })} ${objection ? 'is never covered' : 'may be covered'}`, () => {
    const found = objectionTo({ spellings: [path, facts.real ?? path], ...facts }, machine)
    if (objection) assert.match(found, objection)
    else assert.is(found, undefined)
  })
}

for (const [file, expected, text = '/app'] of [
  ['.venv/lib/python3.11/site-packages/__editable___calc_finder.py', true],
  ['config.status', true],
  ['node_modules/.bin/tsc', true],
  ['out/build.ninja', true],
  ['obj/main.d', true],
  ['tools/run', true, '#!/app/env/bin/python\n'],
  ['target/debug/deps/a.d', true, '# env-dep:CARGO_MANIFEST_DIR=/app\n'],
  ['target/debug/a.d', false],
  ['Dockerfile', false],
  ['coverage/lcov.info', false],
  ['build/program', false],
]) {
  test(`${file} is ${expected ? '' : 'not '}live`, () => assert.is(isLive(file, text, '/app'), expected))
}

/** What becomes of a command in /copy, whose files came from /app. Only what differs from the command is given. */
function outcome({ args = [], env = {}, path, ...situation }) {
  const earlier = {
    path: '/app',
    real: '/app',
    leftBehind: (inside) => /^node_modules/.exec(inside)?.[0],
    namedByFiles: () => [],
    liveFiles: () => [],
    ...path,
  }
  const defaults = { root: '/copy', earlier: [earlier], stores: [], installation: [], cover: true }
  const decided = redirect({ command: 'run', args, cwd: '/copy', env }, { ...defaults, ...situation })
  if (decided.refused) return { refused: decided.files }
  const { command, mounts } = decided
  const differs = (name, was) => JSON.stringify(command[name]) !== JSON.stringify(was) && { [name]: command[name] }
  const shown = mounts.map(({ source, target, readOnly }) => `${source} at ${target}${readOnly ? ', read-only' : ''}`)
  return { ...differs('args', args), ...differs('env', env), ...(shown.length > 0 && { mounts: shown.sort() }) }
}

const COVER = '/copy at /app'
const TOOLS = '/app/node_modules at /app/node_modules, read-only'
const pointedAt = { isPointedAt: true }
const live = { isPointedAt: true, liveFiles: () => ['pyvenv.cfg'] }
const obstacle = 'denied'
for (const [name, given, expected] of [
  ['nothing names the path', {}, {}],
  ['a file names it', { path: pointedAt }, { mounts: [COVER] }],
  ['an argument names it', { args: ['/app/test.sh'] }, { mounts: [COVER] }],
  ['a variable names it', { env: { A: '/app/bin' } }, { env: { A: '/copy/bin' } }],
  ['a variable leads into what was left out', { env: { A: '/app/node_modules/.bin' } }, { mounts: [TOOLS, COVER] }],
  [
    'a file names what was left out',
    { path: { ...pointedAt, namedByFiles: () => ['node_modules'] } },
    { mounts: [TOOLS, COVER] },
  ],
  ['Belay is installed there', { installation: ['/app/node_modules/belay'] }, {}],
  [
    'Belay is installed in a covered path',
    { path: pointedAt, installation: ['/app/node_modules/belay'] },
    { mounts: [TOOLS, COVER] },
  ],
  [
    'variables lead to a store there',
    { stores: ['/app/data/belay'], env: { A: '/app/data/belay', XDG_DATA_HOME: '/app/data' } },
    {},
  ],
  ['a store is in a covered path', { path: pointedAt, stores: ['/app/s'] }, { mounts: ['/app/s at /app/s', COVER] }],
  ['an argument names a copy that lies in it', { root: '/app/s/a', args: ['/app/s/a/file'] }, {}],
  ['an argument names it, without a namespace', { obstacle, args: ['/app/a'] }, { args: ['/copy/a'] }],
  ['an inert file names it, without a namespace', { obstacle, path: pointedAt }, {}],
  ['a live file names it, without a namespace', { obstacle, path: live }, { refused: ['pyvenv.cfg'] }],
  ['a live file names a path that is not trusted', { path: { ...live, objection: 'no' } }, { refused: ['pyvenv.cfg'] }],
  [
    'something else is at a path that is not trusted',
    { path: { objection: 'no' }, args: ['/app'], env: { A: '/app' } },
    {},
  ],
  ['cover is off', { cover: false, path: live, args: ['/app'], env: { A: '/app' } }, { env: { A: '/copy' } }],
  [
    "the copy's path has a space, in a list of flags",
    { root: '/a b', env: { A: '-O2 -I/app' } },
    { mounts: ['/a b at /app'] },
  ],
  ["the copy's path has a space, in an argument", { obstacle, root: '/a b', args: ['/app/a'] }, { args: ['/a b/a'] }],
  ["the copy's path has a space, in a script", { obstacle, root: '/a b', args: ['-c', '/app/a'] }, { refused: [] }],
]) {
  test(name, () => assert.equal(outcome(given), expected))
}

test.run()
