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

test.run()
