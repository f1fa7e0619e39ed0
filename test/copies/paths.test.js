import { suite } from 'uvu'
import * as assert from 'uvu/assert'
import { readTree } from '../support/files.js'
import { ordinaryUser } from '../support/users.js'
import { accountOf, coveredUsers, deniedUser, sh } from './accounts.js'
import { testCovering, testEitherWay } from './path-suites.js'

// paths.heavy.js runs both suites for the other users.
if (coveredUsers.includes(ordinaryUser)) testCovering(ordinaryUser)
testEitherWay(deniedUser)

const test = suite(`earlier paths, as ${deniedUser.name}`)
const account = accountOf(deniedUser)

test('the command line and the variables are repointed, and a mention in a log refuses nothing', async () => {
  const dir = account.folder({ file: 'original\n' })
  await account.sh('echo "built in $1" > "$1/build.log"', dir)
  const line = `echo copy > ${dir}/file; cat file "$INIT_CWD/file"`
  assert.is(await account.with({ env: { INIT_CWD: dir } }).ok('run', '--seed', dir, ...sh(line)), 'copy\ncopy\n')
  assert.is(readTree(dir).file, 'original\n')
})

test("a fork is refused for a script whose interpreter is in its parent's folder", async () => {
  await account.ok('run', '--id', 'parent', ...sh('echo "#!$PWD/python" > script'))
  await account.ok('fork', 'parent', '--id', 'fork')
  assert.match((await account.belay('run', '--session', 'fork', '--', 'true')).stderr, '"script" would use')
})

test("a left-out node_modules on PATH is used, unless it has links to the original's own packages", async () => {
  const dir = account.folder({
    '.gitignore': 'node_modules/\n',
    'node_modules/.bin/tool': 'echo tool',
    'own/index.js': '',
  })
  await account.sh('chmod +x "$1/node_modules/.bin/tool"', dir)
  const withTools = account.with({ env: { PATH: `${dir}/node_modules/.bin:/usr/bin:/bin` } })
  const run = () => withTools.belay('run', '--seed', dir, '--gitignore', ...sh('tool'))
  assert.is((await run()).stdout, 'tool\n')
  await account.sh('cd "$1/node_modules"; mkdir @team; ln -s ../../own @team/own', dir)
  assert.match((await run()).stderr, 'node_modules/@team/own" would use')
})

test.run()
