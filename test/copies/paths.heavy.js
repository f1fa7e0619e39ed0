import { isRoot, thisUser, users } from '../support/users.js'
import { coveredUsers } from './accounts.js'
import { testCovering, testEitherWay } from './path-suites.js'

// Root covers a path without a user namespace, so it takes another way than the user in paths.test.js.
if (isRoot && coveredUsers.includes(thisUser)) testCovering(thisUser)
for (const user of users) testEitherWay(user)
