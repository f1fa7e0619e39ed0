import { isolate } from './agents.js'
import { testRecording } from './recording.js'

isolate('opencode')
await testRecording('opencode')
