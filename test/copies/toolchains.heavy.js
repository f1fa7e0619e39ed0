import * as fs from 'node:fs'
import { join } from 'node:path'
import { suite } from 'uvu'
import * as assert from 'uvu/assert'
import { needPackages } from '../support/debian.js'
import { accountOf, coveredUsers, deniedUser, fingerprint, sh } from './accounts.js'

needPackages('python3-venv', 'python3-setuptools', 'python3-wheel', 'cmake', 'make', 'gcc', 'libc6-dev')

const INSTALL =
  'python3 -m venv --system-site-packages .venv && .venv/bin/pip install -q --no-index --no-build-isolation -e .'
const PYTHON_TEST = '.venv/bin/python -B -c "import calc; assert calc.add(2, 2) == 4"'
const BREAK_PYTHON = 'echo "def add(a, b): return a - b - 0" > src/calc.py'
const BREAK_AND_SUBTRACT = `${BREAK_PYTHON}; python -B -c "import calc; print(calc.add(5, 2))"`
const PYTHON = {
  'pyproject.toml': '[project]\nname = "calc"\nversion = "1"\n',
  'src/calc.py': 'def add(a, b): return a + b\n',
}
const C = {
  'CMakeLists.txt': 'cmake_minimum_required(VERSION 3.10)\nproject(p C)\nadd_executable(p main.c)\n',
  'main.c': 'int main(void) { return 0; }\n',
}
const C_TEST = 'make -s -C build && build/p'

async function built(account, files, line) {
  const dir = account.folder(files)
  await account.with({ cwd: dir }).sh(line)
  return dir
}

/** A Python project that is installed as editable in a virtualenv elsewhere, and a user who has that active. */
async function installedOutside(account) {
  const venv = account.folder({}, 'venv')
  const dir = await built(account, PYTHON, INSTALL.replaceAll('.venv', venv))
  return { dir, active: account.with({ env: { PATH: `${venv}/bin:/usr/bin:/bin` } }) }
}

const once = (make, made) => () => (made ??= make())

for (const user of coveredUsers) {
  const test = suite(`real projects, as ${user.name}`)
  const account = accountOf(user)
  const python = once(() => built(account, PYTHON, INSTALL))

  test("a virtualenv runs the session's code, bisect finds what broke it, and a fork from before passes", async () => {
    const dir = await python()
    const before = fingerprint(dir)
    await account.ok('run', '--seed', dir, '--id', 'py', ...sh(`${PYTHON_TEST} && touch one`))
    await account.ok('run', '--session', 'py', ...sh(BREAK_PYTHON))
    const failed = await account.belay('run', '--session', 'py', ...sh(`touch two; ${PYTHON_TEST}`))
    assert.match(failed.stderr, 'AssertionError')
    const { culprit, lastGood } = JSON.parse(await account.ok('--json', 'bisect', 'py', ...sh(PYTHON_TEST)))
    assert.match(culprit.step, 'a - b')
    await account.ok('run', '--seed', `py@${lastGood.seq}`, ...sh(PYTHON_TEST))
    assert.equal(fingerprint(dir), before)
  })

  test('pip uninstalls from the copy, and the step has the change', async () => {
    const dir = await python()
    const before = fingerprint(dir)
    const ran = await account.ok('--json', 'run', '--seed', dir, '--', '.venv/bin/pip', 'uninstall', '-y', 'calc')
    assert.ok(JSON.parse(ran).changes.some(({ path, change }) => path.endsWith('.pth') && change === 'removed'))
    assert.equal(fingerprint(dir), before)
  })

  test("an active virtualenv that git ignores is still found, and runs the session's code", async () => {
    const dir = await python()
    fs.writeFileSync(join(dir, '.gitignore'), '.venv/\n')
    const active = account.with({ env: { PATH: `${dir}/.venv/bin:/usr/bin:/bin` } })
    assert.is(await active.ok('run', '--seed', dir, '--gitignore', ...sh(BREAK_AND_SUBTRACT)), '3\n')
  })

  test("an active virtualenv outside the project runs the session's code", async () => {
    const { dir, active } = await installedOutside(account)
    assert.is(await active.ok('run', '--seed', dir, ...sh(BREAK_AND_SUBTRACT)), '3\n')
  })

  test("a CMake tree builds the session's sources", async () => {
    const dir = await built(account, C, `cmake -B build && ${C_TEST}`)
    const before = fingerprint(dir)
    const { code, stderr } = await account.belay('run', '--seed', dir, ...sh(`echo garbage > main.c; ${C_TEST}`))
    assert.is(code, 2)
    assert.match(stderr, 'garbage')
    assert.equal(fingerprint(dir), before)
  })

  test.run()
}

const test = suite(`real projects, as ${deniedUser.name}`)
const account = accountOf(deniedUser)
const python = once(() => built(account, PYTHON, INSTALL))

async function refusal(running) {
  const { code, stdout, stderr } = await running
  assert.equal([code, stdout], [1, ''])
  assert.match(stderr, /^belay: .* no mount namespace.*\.belayignore.*--no-cover/)
  return stderr
}

test('a virtualenv is refused by name before anything runs, and no session is left', async () => {
  const said = await refusal(account.belay('run', '--seed', await python(), '--', 'echo', 'ran'))
  assert.match(said, '.venv/bin/activate')
  assert.match(said, /editable.*\.pth/)
  assert.not.match(said, '.pyc')
  assert.equal(await account.ok('--json', 'ls'), await accountOf(deniedUser).ok('--json', 'ls'))
  assert.equal(fs.readdirSync(account.rootOf('')), [])
})

test('bisect refuses too, and --no-cover runs either as it is', async () => {
  await account.ok('run', '--seed', await python(), '--id', 'as-is', '--no-cover', '--', 'touch', 'one')
  await refusal(account.belay('bisect', 'as-is', '--', 'test', '!', '-e', 'one'))
  await account.ok('bisect', '--no-cover', 'as-is', '--', 'test', '!', '-e', 'one')
  await refusal(account.belay('run', '--session', 'as-is', '--', 'true'))
})

test('an active virtualenv that was left out is refused, and one that is made in the session works', async () => {
  const dir = await python()
  fs.writeFileSync(join(dir, '.belayignore'), '.venv/\n')
  const active = account.with({ env: { PATH: `${dir}/.venv/bin:/usr/bin:/bin` } })
  assert.match(await refusal(active.belay('run', '--seed', dir, '--', 'true')), /editable.*\.pth/)
  const { stderr } = await account.belay('run', '--seed', dir, ...sh(`${INSTALL}; ${BREAK_PYTHON}; ${PYTHON_TEST}`))
  assert.match(stderr, 'AssertionError')
})

test('an active virtualenv outside the project is refused', async () => {
  const { dir, active } = await installedOutside(account)
  assert.match(await refusal(active.belay('run', '--seed', dir, '--', 'true')), /venv.*editable.*\.pth/)
})

test('a CMake tree is refused until it has been made again in the session', async () => {
  const dir = await built(account, C, 'cmake -B build')
  assert.match(await refusal(account.belay('run', '--seed', dir, '--', 'true')), 'build/CMakeCache.txt')
  await account.ok('run', '--seed', dir, '--id', 'c', '--no-cover', ...sh('rm -r build && cmake -B build'))
  await account.ok('run', '--session', 'c', ...sh(C_TEST))
})

test.run()
