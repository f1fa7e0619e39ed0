import { isolate } from './agents.js'
import { testRecording } from './recording.js'

isolate('claude')
await testRecording('claude')
