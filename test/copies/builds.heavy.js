// Does the same things in a session and then in the project itself, and expects the same results.
import { execFileSync } from 'node:child_process'
import { dirname } from 'node:path'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { needPackages } from '../support/debian.js'
import { scratch } from '../support/files.js'
import { ordinaryUser } from '../support/users.js'
import { accountOf, deniedUser, fingerprint, sh } from './accounts.js'

needPackages('make', 'gcc', 'libc6-dev', 'cmake', 'autoconf', 'automake', 'libtool', 'cargo')

const tools = scratch()
execFileSync('npm', ['install', '--prefix', tools, 'npm@10', 'pnpm@10'], { stdio: 'pipe' })
ordinaryUser.give(tools)
const PATH = `${tools}/node_modules/.bin:${dirname(ordinaryUser.node)}:/usr/bin:/bin`

const C = {
  'main.c': '#include <stdio.h>\nint value(void);\nint main(void) { printf("%d\\n", value()); }\n',
  'value.c': 'int value(void) { return 1; }\n',
}
const crate = (name, more = '') => `[package]\nname = "${name}"\nversion = "0.1.0"\nedition = "2021"\n${more}`
const json = (name, more) => JSON.stringify({ name, version: '1.0.0', ...more })
const workspaces = (range) => ({
  'package.json': json('top', { workspaces: ['packages/*'], dependencies: { app: range }, scripts: { start: 'app' } }),
  'pnpm-workspace.yaml': 'packages:\n  - packages/*\n',
  'packages/app/package.json': json('app', { bin: 'main.js', dependencies: { value: range } }),
  'packages/app/main.js': "#!/usr/bin/env node\nconsole.log(require('value'))\n",
  'packages/value/package.json': json('value'),
  'packages/value/index.js': 'module.exports = 1\n',
})

/**
 * `half` builds a part of the project, and `build` the rest. `run` prints the number in the file `value`. `compiled`
 * matches what `build` says when it compiles a file. Where there are no namespaces, Belay names `refusedFor`.
 */
const PROJECTS = {
  make: {
    files: {
      ...C,
      Makefile: 'p: main.o value.o\n\t$(CC) -o $@ $^\n%.o: $(CURDIR)/%.c\n\t$(CC) -c $< -MMD\n-include *.d\n',
    },
    half: 'make value.o',
    build: 'make',
    run: './p',
    compiled: /\w+\.c -MMD/g,
    refusedFor: 'main.d',
  },
  autotools: {
    files: {
      ...C,
      'configure.ac': 'AC_INIT(p, 1)\nAM_INIT_AUTOMAKE(foreign)\nLT_INIT\nAC_CONFIG_FILES(Makefile)\nAC_OUTPUT\n',
      'Makefile.am':
        'lib_LTLIBRARIES = libv.la\nlibv_la_SOURCES = value.c\nbin_PROGRAMS = p\np_SOURCES = main.c\np_LDADD = libv.la\n',
    },
    half: 'autoreconf -i && mkdir build && cd build && "$OLDPWD/configure" && make value.lo',
    build: 'make -C build V=0',
    run: 'build/p',
    compiled: /CC +\S+/g,
    refusedFor: 'build/config.status',
  },
  CMake: {
    files: {
      ...C,
      'CMakeLists.txt':
        'project(p C)\nadd_library(v SHARED value.c)\nadd_executable(p main.c)\ntarget_link_libraries(p v)\n',
    },
    half: 'cmake -B build && make -C build v',
    build: 'cmake --build build',
    run: 'build/p',
    compiled: /Building .*/g,
    refusedFor: 'build/CMakeCache.txt',
  },
  cargo: {
    files: {
      'Cargo.toml': crate('p', '[workspace]\n[dependencies]\nvalue = { path = "value" }\n'),
      'src/main.rs': 'fn main() { println!("{}", value::value()); }\n',
      'value/Cargo.toml': crate('value'),
      'value/src/lib.rs': 'pub fn value() -> i32 { 1 }\n',
    },
    value: 'value/src/lib.rs',
    half: 'cargo build --offline -p value',
    build: 'cargo build --offline',
    run: 'target/debug/p',
    compiled: /Compiling \w+/g,
  },
  'npm workspaces': {
    files: workspaces('*'),
    value: 'packages/value/index.js',
    half: 'npm install --offline --workspace value',
    build: 'npm install --offline',
    run: 'npm start --silent',
    compiled: /added \d+/g,
  },
  pnpm: {
    files: workspaces('workspace:*'),
    value: 'packages/value/index.js',
    half: 'pnpm install --offline --filter app',
    build: 'pnpm install --offline',
    run: 'pnpm --silent start',
    compiled: /^\+ \w+/gm,
    refusedFor: 'node_modules/.bin/app',
  },
}

/** Sets a project up, and gives a user who is in it. */
async function enter(who, files, setUp) {
  const account = accountOf(who)
  const dir = account.folder(files)
  const user = account.with({ cwd: dir, env: { PATH } })
  await user.sh(setUp)
  return { dir, user }
}

async function compare({ dir, user }, { value = 'value.c', build, run, compiled }) {
  const lines = [build, `sed -i s/1/2/ ${value} && ${build}`, build].map((line) => `(${line}) 2>&1 && ${run}`)
  const outcomeOf = (output) => ({ compiled: output.match(compiled), printed: output.trim().split('\n').at(-1) })
  const [inSession, inProject] = [[], []]

  const before = fingerprint(dir)
  await user.ok('run', '--seed', '.', '--id', 's', '--', 'true')
  for (const line of lines) inSession.push(outcomeOf(await user.ok('run', '--session', 's', ...sh(line))))
  assert.equal(fingerprint(dir), before)

  for (const line of lines) inProject.push(outcomeOf(await user.sh(line)))
  assert.equal(inSession, inProject)
  assert.equal(
    inSession.map(({ printed }) => printed),
    ['1', '2', '2'],
  )
}

for (const [name, project] of Object.entries(PROJECTS)) {
  const { files, half, build, refusedFor } = project
  const whole = `(${half}) && ${build}`

  test(`${name}, half built: a session builds and runs as the project would`, async () =>
    compare(await enter(ordinaryUser, files, half), project))

  test(`${name}, built: a session builds and runs as the project would`, async () =>
    compare(await enter(ordinaryUser, files, whole), project))

  test(`${name}, without namespaces: ${refusedFor ? 'nothing runs' : 'a session does the same'}`, async () => {
    const entered = await enter(deniedUser, files, whole)
    if (!refusedFor) return compare(entered, project)
    const { stdout, stderr } = await entered.user.belay('run', '--seed', '.', '--', 'echo', 'ran')
    assert.is(stdout, '')
    assert.match(stderr, refusedFor)
  })
}

test.run()
